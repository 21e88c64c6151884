// The two signals that baton handles, both shared with the program: SIGURG, to
// preempt, and SIGSEGV, to report an overflow. Handlers are never removed.

#ifndef BATON_KERNEL_SHIM_SIGNALS_H_
#define BATON_KERNEL_SHIM_SIGNALS_H_

#include <sys/types.h>

#include <csignal>
#include <cstdint>
#include <optional>

namespace baton::kernel {

// Blocks every signal on the calling thread, and so on those that it creates.
class BlockAllSignals {
 public:
  BlockAllSignals();
  BlockAllSignals(const BlockAllSignals&) = delete;
  BlockAllSignals& operator=(const BlockAllSignals&) = delete;
  ~BlockAllSignals();

  const sigset_t& previous() const { return previous_; }

 private:
  sigset_t previous_;
};

// Has `on_preempt` called, with errno saved, on a thread that gets a SIGURG
// from SendPreemptSignal or a TickSignal. Any other SIGURG goes to the
// program's handler, whether that was installed earlier or is installed later.
// Idempotent and thread-safe.
void InstallPreemptHandler(void (*on_preempt)());

// Signals a thread of this process. Does nothing before InstallPreemptHandler.
// Given `cpu_time`, it returns false instead if the thread's CPU clock has
// moved from there, since the thread may then have gone to sleep.
bool SendPreemptSignal(pid_t tid, std::optional<int64_t> cpu_time = {});

// A preemption signal that the kernel sends at a tick which finds the thread
// running, and on its way back to user space: so it interrupts no sleep.
class TickSignal {
 public:
  TickSignal() = default;
  TickSignal(const TickSignal&) = delete;
  TickSignal& operator=(const TickSignal&) = delete;
  ~TickSignal() { Disarm(); }

  // Asks for one signal, in place of any earlier request. False if refused.
  bool Arm(pid_t tid);
  void Disarm();

  // Whether an Arm has ever failed because RLIMIT_SIGPENDING was used up.
  static bool QuotaWasSpent();

 private:
  int timer_ = -1;
};

// On a memory fault, calls `on_fault`, which returns whether it is an overflow
// of the stack. Then does what would have happened anyway, on the stack where
// it would have; but an overflow reaches the program's handler on the signal
// stack. Only the first call has any effect.
void InstallFaultHandler(bool (*on_fault)(const void* address));

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_SIGNALS_H_
