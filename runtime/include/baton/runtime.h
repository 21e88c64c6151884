// A process has one runtime. The first Spawn starts it, so most programs need
// nothing from this header. To choose options, or to handle a bad BATON_*
// variable as an error and not an abort, call Init first:
//
//   absl::Status status = baton::Init({.slots = 4});

#ifndef BATON_RUNTIME_H_
#define BATON_RUNTIME_H_

#include <cstddef>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "baton/deadline.h"
#include "baton/internal/export.h"

namespace baton {

// What becomes of a fiber that overruns its time slice while others wait. In
// every mode one that blocks in the kernel loses its slot.
enum class Preemption {
  // It loses its slot and runs on, and the kernel puts short work ahead of it.
  // No signal is sent. In a real-time process, the same as kTick.
  kAuto,
  // In the rest it is stopped: at its next baton call, or else by
  kSignal,  // SIGURG, at once. Can cut a call short, or rarely cause EINTR.
  kTick,    // SIGURG at the next kernel tick (1 to 10 ms). No EINTR.
  kCooperative,  // No signal.
};

// Whether a running fiber is held to its slot's CPU.
enum class Pinning {
  kAuto,  // While it switches often, unless a quota or other load makes it
          // harmful.
  kOn,
  kOff,
};

// Zero and kAuto mean automatic: the environment variable decides if it is set,
// and otherwise baton does.
struct Options {
  // How many fibers run at once, besides those that have lost their slots.
  // BATON_SLOTS; 1 to 1,024. Automatic: the allowed CPUs, capped by the
  // cgroup's quota and the limit on threads, and following them as they change.
  int slots = 0;

  // BATON_TIME_SLICE; 20 us to 24 h. Automatic: 200 us.
  absl::Duration time_slice = absl::ZeroDuration();

  // BATON_PREEMPTION: auto, signal, tick or cooperative.
  Preemption preemption = Preemption::kAuto;

  // BATON_PINNING: auto, on or off.
  Pinning pinning = Pinning::kAuto;

  // How many threads carry fibers. Further fibers stay queued; but a join may
  // exceed the limit, and it rises when none of those starts for a second.
  // BATON_MAX_THREADS; 1 to 1,000,000. Automatic: the lesser of 10,000 and half
  // of the system's tightest limit on threads.
  int max_threads = 0;

  // Address space reserved for each stack. BATON_STACK_SIZE; 64 KiB to 1 GiB.
  // Automatic: a pthread's, usually 8 MiB.
  size_t stack_size = 0;
};

// Starts the runtime. InvalidArgument names a bad option or variable and what
// it accepts; FailedPrecondition means that the runtime is running already;
// ResourceExhausted, that its first threads could not be created.
//
// Fibers get the caller's CPU mask, and its signal mask less SIGURG.
BATON_API absl::Status Init(const Options& options = {});

// Waits for every fiber, detached ones too, then ends the runtime's threads.
// Init or Spawn may follow. On DeadlineExceeded the runtime goes on as before.
// From a fiber it is FailedPrecondition. A program may exit without it.
BATON_API absl::Status Shutdown(Deadline deadline = {});

}  // namespace baton

#endif  // BATON_RUNTIME_H_
