// USDT probes, provider "baton". Each is one nop until a tracer attaches. A
// fiber is named by its id, a slot by its index (-1: none), a thread by its tid
// in the process's own pid namespace. Tracers depend on these names and
// arguments, so only append.
//
//   spawn(fiber, parent)           queued for the first time
//   start(fiber, slot, name)       begins to run; `name` may be null
//   end(fiber, slot)
//   wait(fiber, slot, reason)      begins to wait; a WaitReason
//   ready(fiber, slot)             queued again, by the holder of `slot`
//   handoff(slot, from, to, fiber) thread `from` is about to wake thread `to`,
//                                  which will run `fiber`
//   handoff_sent(slot)             the wake call has returned
//   resume(fiber, slot, handed)    a thread goes on to fiber code; `handed` is
//                                  1 if it got the slot from another thread
//   steal(slot, victim, count, fiber)  `fiber` is the one it runs first
//   spin(slot, nanos, found)       a search of the other slots has ended
//   preempt(fiber, slot, by_signal)
//   retake(fiber, slot, tid, blocked)  fired by the thread that takes the slot;
//                                  `blocked` is 0 if it saw the fiber compute
//   release(fiber, slot, blocking) leaves its slot by Yield (0) or
//                                  BlockingRegion (1)
//   run(record)                    follows `resume`, and can stand in for that,
//                                  `spawn`, `start` and `end`; see
//                                  run_record.h. It has a semaphore.
//   name(fiber, name)              SetFiberName; `name` may be null
//   hold(fiber, group, limit)      held back by a group's max_concurrency;
//                                  `group` is its name, or null
//   admit(fiber)                   no longer held; `spawn` follows
//   lock_wait(lock, reason, tid)   any thread is about to sleep for a Mutex,
//                                  SharedMutex or Semaphore; `tid` holds it,
//                                  or is 0
//   lock_woken(lock)               that sleep is over

#ifndef BATON_RUNTIME_BASE_PROBES_H_
#define BATON_RUNTIME_BASE_PROBES_H_

// Arguments in registers or as constants: libbpf reads few other forms.
#define STAP_SDT_ARG_CONSTRAINT nr
#define SDT_USE_VARIADIC
#include <sys/sdt.h>

// gold cannot discard code that a probe's note refers to, so keep this file's.
asm(".pushsection .text\n0:\n.section .rodata.baton_probes,\"aR\"\n"
    ".long 0b - .\n.popsection");

#define BATON_PROBE(name, ...) STAP_PROBEV(baton, name, __VA_ARGS__)

#endif  // BATON_RUNTIME_BASE_PROBES_H_
