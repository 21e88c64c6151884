// Private futexes. Nothing here changes errno.

#ifndef BATON_KERNEL_SHIM_FUTEX_H_
#define BATON_KERNEL_SHIM_FUTEX_H_

#include <linux/futex.h>

#include <atomic>
#include <cstdint>

#include "kernel_shim/clock.h"
#include "kernel_shim/syscall.h"

namespace baton::kernel {

// Sleeps if `*word` is `expected`. False means that `until` has passed; true
// may be spurious. Async-signal-safe.
inline bool FutexWait(std::atomic<uint32_t>* word, uint32_t expected,
                      int64_t until) {
  if (until <= 0) return false;
  const timespec time = ToTimespec(until);
  return Syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected,
                 until == kNever ? nullptr : &time, nullptr,
                 FUTEX_BITSET_MATCH_ANY) != -ETIMEDOUT;
}

// Wakes up to `count` sleepers. Only the address is used, so `word` may have
// been freed. Async-signal-safe.
inline void FutexWake(std::atomic<uint32_t>* word, int count) {
  Syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, count);
}

// The buckets in the process's own futex hash (Linux 6.17). Zero if it uses the
// global hash, as it does until it has a second thread.
int FutexHashSize();

// Grows that hash to at least `buckets` and returns FutexHashSize(). A process
// that chose the global hash keeps it. Blocks for tens of milliseconds if the
// process has other threads.
int GrowFutexHash(int buckets);

// One turn of a spin loop.
inline void CpuRelax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb" ::: "memory");
#endif
}

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_FUTEX_H_
