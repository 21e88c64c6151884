#include "kernel_shim/rseq.h"

#include <linux/membarrier.h>
#include <sched.h>

#include <algorithm>

#include "kernel_shim/sanitizers.h"
#include "kernel_shim/syscall.h"

#if __has_include(<sys/rseq.h>) && defined(__x86_64__)
#include "kernel_shim/rseq_x86_64.h"
#elif __has_include(<sys/rseq.h>) && defined(__AARCH64EL__)
#include "kernel_shim/rseq_aarch64.h"
#else
#define BATON_NO_RSEQ 1
#endif

namespace baton::kernel {
namespace {

// How often a push may start. A debugger that single-steps aborts every try.
constexpr int kTries = 8;

#ifdef BATON_NO_RSEQ

int32_t RseqCpu() { return -1; }

template <class... Args>
PushResult PushSequence(Args...) {
  return PushResult::kRefused;
}

#else

// Negative if the calling thread is not registered.
int32_t RseqCpu() { return __rseq_size == 0 ? -1 : LoadCpuId(); }

#endif

}  // namespace

bool RseqAvailable() { return !kThreadSanitizer && RseqCpu() >= 0; }

int CurrentCpu() {
  if (const int cpu = RseqCpu(); cpu >= 0) [[likely]] {
    return cpu;
  }
  const int saved_errno = errno;
  const int cpu = sched_getcpu();
  errno = saved_errno;
  return std::max(cpu, 0);
}

PushResult RseqPush(const std::atomic<int32_t>* cpu,
                    const std::atomic<uint32_t>* head,
                    std::atomic<uint32_t>* tail, std::atomic<void*>* items,
                    uint32_t capacity, void* item) {
  if (!RseqAvailable()) return PushResult::kRefused;
  return PushSequence(cpu, head, tail, items, capacity - 1, item, kTries);
}

bool HasMembarrier() {
  return Syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY) >= 0;
}

bool RseqFence() {
  const auto fence = [] {
    return Syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED_RSEQ) == 0;
  };
  return fence() ||
         (Syscall(SYS_membarrier,
                  MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_RSEQ) == 0 &&
          fence());
}

}  // namespace baton::kernel
