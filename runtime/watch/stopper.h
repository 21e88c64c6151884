// Stops a fiber that computes, in the modes that do so (see Preemption).
//
// A signal would interrupt a sleep, even one that has ended but whose thread
// has not run since. So it is safe only if the thread is runnable, and has run
// without sleeping since its sleeps were last counted. And it must stand still
// until the signal is sent, so that it cannot go to sleep: the watchdog moves
// to its CPU, and checks its clock at the last moment.

#ifndef BATON_RUNTIME_WATCH_STOPPER_H_
#define BATON_RUNTIME_WATCH_STOPPER_H_

#include <cstdint>
#include <optional>

#include "kernel_shim/proc.h"
#include "kernel_shim/signals.h"
#include "runtime/core/worker.h"

namespace baton::internal {

// For one thread, and one run at a time.
class Stopper {
 public:
  // Asks the fiber to end `run`, and signals it if the mode allows and it is
  // safe. Call it at each look until the run is over. Returns true if it wants
  // the next look soon.
  bool Stop(Worker& worker, uint64_t run);

  // The CPU that the caller should be on for that, or -1.
  static int CpuToStopFrom(const Worker& worker);

  // Whether `run` has ignored two signals, as when it has SIGURG blocked.
  bool Deaf(uint64_t run) const { return run == target_.run && target_.deaf; }

  // Gives back its file and its timer.
  void Rest();

 private:
  struct Target {
    uint64_t run = 0;
    int64_t cpu_time = -1;  // At the last look.
    std::optional<uint64_t> sleeps;
    int unanswered = 0;
    int64_t signalled_at = 0;  // On its CPU clock.
    int misses = 0;            // Times that it ran while we looked.
    bool deaf = false;
  };

  bool HasOnlyComputed(pid_t tid);
  bool Signal(pid_t tid);

  Target target_;
  kernel::ThreadProbe probe_;
  kernel::TickSignal tick_signal_;
};

// For a fiber whose run is over. Returns once no signal is on its way to it: a
// watchdog can lose its CPU between deciding to send one and sending it.
void AwaitSignals(Worker& self);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_WATCH_STOPPER_H_
