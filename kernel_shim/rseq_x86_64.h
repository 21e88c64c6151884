// The assembly of rseq.cc for x86-64, where %fs holds the thread pointer.

#ifndef BATON_KERNEL_SHIM_RSEQ_X86_64_H_
#define BATON_KERNEL_SHIM_RSEQ_X86_64_H_

#include <sys/rseq.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "kernel_shim/rseq.h"

namespace baton::kernel {

inline int32_t LoadCpuId() {
  int32_t cpu;
  asm volatile("movl %%fs:%c[cpu_id](%[area]), %[cpu]"
               : [cpu] "=r"(cpu)
               : [area] "r"(__rseq_offset),  //
                 [cpu_id] "i"(offsetof(struct rseq, cpu_id)));
  return cpu;
}

inline PushResult PushSequence(const std::atomic<int32_t>* cpu,
                               const std::atomic<uint32_t>* head,
                               std::atomic<uint32_t>* tail,
                               std::atomic<void*>* items, uint32_t mask,
                               void* item, int tries) {
  PushResult result;
  uint64_t position;
  uint64_t scratch;
  // x86 keeps loads in order and stores in order, which makes the load of the
  // head an acquire and the commit a release.
  asm volatile(
      // The descriptor: version, flags, start, length, abort address.
      ".pushsection __rseq_cs, \"aw\"\n"
      ".balign 32\n"
      "9: .long 0, 0\n"
      "   .quad 1f, 2f - 1f, 4f\n"
      ".popsection\n"

      "0: movl %[refused], %[result]\n"
      "   leaq 9b(%%rip), %[scratch]\n"
      "   movq %[scratch], %%fs:%c[rseq_cs](%[area])\n"
      "1: movl %%fs:%c[cpu_id](%[area]), %k[scratch]\n"
      "   cmpl (%[cpu]), %k[scratch]\n"
      "   jne 5f\n"
      "   movl %[full], %[result]\n"
      "   movl (%[tail]), %k[position]\n"
      "   movl %k[position], %k[scratch]\n"
      "   subl (%[head]), %k[scratch]\n"
      "   cmpl %[mask], %k[scratch]\n"
      "   ja 5f\n"
      "   movl %k[position], %k[scratch]\n"
      "   andl %[mask], %k[scratch]\n"
      "   movq %[item], (%[items], %[scratch], 8)\n"
      "   incl %k[position]\n"
      "   movl %k[position], (%[tail])\n"  // The commit.
      "2: movl %[done], %[result]\n"
      "   jmp 5f\n"

      // The kernel wants the signature just before the abort address. With this
      // prefix it disassembles as an undefined instruction.
      "   .byte 0x0f, 0xb9, 0x3d\n"
      "   .long %c[signature]\n"
      "4: decl %[tries]\n"
      "   jnz 0b\n"
      "   movl %[refused], %[result]\n"

      // A descriptor left behind would dangle if this library were unloaded.
      "5: movq $0, %%fs:%c[rseq_cs](%[area])\n"
      : [result] "=&r"(result), [position] "=&r"(position),
        [scratch] "=&r"(scratch), [tries] "+&r"(tries)
      : [area] "r"(__rseq_offset), [cpu] "r"(cpu), [head] "r"(head),
        [tail] "r"(tail), [items] "r"(items), [mask] "r"(mask),
        [item] "r"(item), [signature] "i"(RSEQ_SIG),
        [rseq_cs] "i"(offsetof(struct rseq, rseq_cs)),
        [cpu_id] "i"(offsetof(struct rseq, cpu_id)),
        [done] "i"(PushResult::kDone), [full] "i"(PushResult::kFull),
        [refused] "i"(PushResult::kRefused)
      : "cc", "memory");
  return result;
}

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_RSEQ_X86_64_H_
