// Restartable sequences: code that the kernel restarts if its thread is
// preempted, migrated or signalled before its last instruction. So threads that
// share a CPU can push to that CPU's ring with plain stores. It is no defence
// against other CPUs: consumers still advance the head by compare-and-swap.
//
// baton uses the area that glibc 2.35 and later registers for every thread.

#ifndef BATON_KERNEL_SHIM_RSEQ_H_
#define BATON_KERNEL_SHIM_RSEQ_H_

#include <atomic>
#include <cstdint>

namespace baton::kernel {

// Whether RseqPush can succeed on the calling thread. False except on
// x86-64 and aarch64, and under ThreadSanitizer, which cannot see the stores.
bool RseqAvailable();

// The CPU that the caller was on a moment ago; 0 if the kernel will not say.
// Async-signal-safe.
int CurrentCpu();

enum class PushResult { kDone, kFull, kRefused };

// Appends `item` to a ring of `capacity` entries, a power of two, provided that
// the caller is running on `*cpu`. The store to `*tail` is a release.
// Async-signal-safe.
//
// kRefused: the caller is on another CPU (as always if `*cpu` is negative), has
// no rseq, or was restarted too often, as under a single-stepping debugger.
PushResult RseqPush(const std::atomic<int32_t>* cpu,
                    const std::atomic<uint32_t>* head,
                    std::atomic<uint32_t>* tail, std::atomic<void*>* items,
                    uint32_t capacity, void* item);

// Whether the kernel, and any seccomp filter, allows membarrier.
bool HasMembarrier();

// Restarts every RseqPush in progress: once this returns, none commits on an
// earlier value of `*cpu`. False if the kernel refuses. The first call blocks
// for milliseconds if the process has other threads. Async-signal-safe.
bool RseqFence();

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_RSEQ_H_
