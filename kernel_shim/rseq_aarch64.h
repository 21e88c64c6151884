// The assembly of rseq.cc for little-endian aarch64.

#ifndef BATON_KERNEL_SHIM_RSEQ_AARCH64_H_
#define BATON_KERNEL_SHIM_RSEQ_AARCH64_H_

#include <sys/rseq.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "kernel_shim/rseq.h"

namespace baton::kernel {

inline volatile struct rseq* RseqArea() {
  return reinterpret_cast<struct rseq*>(
      static_cast<char*>(__builtin_thread_pointer()) + __rseq_offset);
}

inline int32_t LoadCpuId() { return static_cast<int32_t>(RseqArea()->cpu_id); }

// Arm reorders plain loads and stores, so three accesses are ordered:
// - The load of `*cpu` is an acquire. It pairs with the store that moved the
//   ring here, so the tail that is read next has the old CPU's last push.
// - The load of the head is an acquire. It pairs with the consumer's
//   compare-and-swap, so the cell has been read before it is overwritten.
// - The commit is a release. It pairs with the consumer's load of the tail.
// The tail's load can be plain, since only this CPU writes the tail.
inline PushResult PushSequence(const std::atomic<int32_t>* cpu,
                               const std::atomic<uint32_t>* head,
                               std::atomic<uint32_t>* tail,
                               std::atomic<void*>* items, uint32_t mask,
                               void* item, int tries) {
  PushResult result;
  uint64_t position;
  uint64_t scratch;
  asm volatile(
      // The descriptor: version, flags, start, length, abort address.
      ".pushsection __rseq_cs, \"aw\"\n"
      ".balign 32\n"
      "9: .long 0, 0\n"
      "   .quad 1f, 2f - 1f, 4f\n"
      ".popsection\n"

      "0: mov %w[result], %[refused]\n"
      "   adrp %[scratch], 9b\n"
      "   add %[scratch], %[scratch], :lo12:9b\n"
      "   str %[scratch], [%[area], %[rseq_cs]]\n"
      "1: ldr %w[scratch], [%[area], %[cpu_id]]\n"
      "   ldar %w[position], [%[cpu]]\n"
      "   cmp %w[scratch], %w[position]\n"
      "   b.ne 5f\n"
      "   mov %w[result], %[full]\n"
      "   ldr %w[position], [%[tail]]\n"
      "   ldar %w[scratch], [%[head]]\n"
      "   sub %w[scratch], %w[position], %w[scratch]\n"
      "   cmp %w[scratch], %w[mask]\n"
      "   b.hi 5f\n"
      "   and %w[scratch], %w[position], %w[mask]\n"
      "   str %[item], [%[items], %w[scratch], uxtw 3]\n"
      "   add %w[position], %w[position], 1\n"
      "   stlr %w[position], [%[tail]]\n"  // The commit.
      "2: mov %w[result], %[done]\n"
      "   b 5f\n"

      // The kernel wants the signature, a breakpoint instruction, just before
      // the abort address.
      "   .inst %c[signature]\n"
      "4: subs %w[tries], %w[tries], 1\n"
      "   b.ne 0b\n"
      "   mov %w[result], %[refused]\n"

      // A descriptor left behind would dangle if this library were unloaded.
      "5: str xzr, [%[area], %[rseq_cs]]\n"
      : [result] "=&r"(result), [position] "=&r"(position),
        [scratch] "=&r"(scratch), [tries] "+&r"(tries)
      : [area] "r"(RseqArea()), [cpu] "r"(cpu), [head] "r"(head),
        [tail] "r"(tail), [items] "r"(items), [mask] "r"(mask),
        [item] "r"(item), [signature] "i"(uint64_t{RSEQ_SIG_CODE}),
        [rseq_cs] "i"(offsetof(struct rseq, rseq_cs)),
        [cpu_id] "i"(offsetof(struct rseq, cpu_id)),
        [done] "i"(PushResult::kDone), [full] "i"(PushResult::kFull),
        [refused] "i"(PushResult::kRefused)
      : "cc", "memory");
  return result;
}

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_RSEQ_AARCH64_H_
