#include "kernel_shim/signals.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <iterator>
#include <mutex>
#include <utility>

#include "baton/internal/export.h"
#include "baton/internal/lock.h"
#include "kernel_shim/clock.h"
#include "kernel_shim/syscall.h"
#include "kernel_shim/thread.h"

namespace baton::kernel {
namespace {

using Action = struct sigaction;
using Handler = void (*)(int, siginfo_t*, void*);

bool HasHandler(const Action& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

void CallHandler(const Action& action, int signal, siginfo_t* info,
                 void* context) {
  if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(signal, info, context);
  } else {
    action.sa_handler(signal);
  }
}

// Each time that baton finds a new SIGURG handler of the program's in place, it
// puts a new layer in front: a distinct function, which forwards to that one.
// A program that calls or restores "the previous handler" thus reaches an older
// layer, and through it the handler that it would have reached without baton.
constexpr int kMaxLayers = 8;

internal::Lock install_lock;
std::atomic<void (*)()> preempt_callback;  // Its address marks baton's signals.
std::atomic<int> layer_count;
Action displaced[kMaxLayers];  // Constant below layer_count.

// Once RLIMIT_SIGPENDING is used up, the kernel delivers a signal without what
// its sender attached. So the sender also notes its target here, by thread id.
std::atomic<pid_t> targets[256];
std::atomic<bool> tick_refused;

std::atomic<pid_t>& TargetEntry(pid_t tid) {
  return targets[tid % std::size(targets)];
}

bool IsPreemption(const siginfo_t& info) {
  const bool marked = (info.si_code == SI_QUEUE || info.si_code == SI_TIMER) &&
                      info.si_value.sival_ptr == &preempt_callback;
  const bool stripped = info.si_code == SI_USER && info.si_pid == 0;
  return marked || (stripped && TargetEntry(ThreadId()).load() == ThreadId());
}

void HandleUrgent(int layer, siginfo_t* info, void* context) {
  if (info == nullptr) return;  // Called by a handler that had none to pass.
  if (IsPreemption(*info)) {
    const int saved_errno = errno;
    preempt_callback.load(std::memory_order_acquire)();
    errno = saved_errno;
    return;
  }
  // A handler that was installed twice calls back the layer that called it. The
  // layers passed are noted in the zeroed padding that ends a siginfo_t, since
  // a thread_local would go stale when a handler leaves by siglongjmp.
  uint8_t& passed = reinterpret_cast<uint8_t*>(info)[sizeof *info - 1];
  if ((passed >> layer & 1) != 0) return;
  passed |= 1 << layer;
  // Pairs with the release in PutLayerInFront.
  if (layer < layer_count.load(std::memory_order_acquire) &&
      HasHandler(displaced[layer])) {
    CallHandler(displaced[layer], SIGURG, info, context);
  }
}

template <int kLayer>
void Layer(int, siginfo_t* info, void* context) {
  HandleUrgent(kLayer, info, context);
}

constexpr Handler kLayers[kMaxLayers] = {Layer<0>, Layer<1>, Layer<2>,
                                         Layer<3>, Layer<4>, Layer<5>,
                                         Layer<6>, Layer<7>};

// The layer that `action` names, or kMaxLayers.
int LayerOf(const Action& action) {
  return static_cast<int>(
      std::find(std::begin(kLayers), std::end(kLayers), action.sa_sigaction) -
      kLayers);
}

// False if the program has used up the layers.
bool PutLayerInFront() {
  Action current = {};
  sigaction(SIGURG, nullptr, &current);
  int layer = LayerOf(current);
  // A layer that was restored by signal() has lost its flags.
  if (layer < kMaxLayers && (current.sa_flags & SA_SIGINFO) != 0) return true;

  const std::lock_guard lock(install_lock);
  const int count = layer_count.load(std::memory_order_relaxed);
  if (layer == kMaxLayers) {
    const auto same = [&](const Action& action) {
      return action.sa_handler == current.sa_handler;
    };
    layer = static_cast<int>(std::find_if(displaced, displaced + count, same) -
                             displaced);
  }
  if (layer == kMaxLayers) return false;
  if (layer == count) {
    displaced[layer] = current;
    layer_count.store(count + 1, std::memory_order_release);
  }
  // The program's handler keeps its mask and its choice of stack.
  Action action = displaced[layer];
  action.sa_sigaction = kLayers[layer];
  action.sa_flags = SA_SIGINFO | SA_RESTART | (action.sa_flags & SA_ONSTACK);
  return sigaction(SIGURG, &action, nullptr) == 0;
}

bool CanPreempt() {
  return preempt_callback.load(std::memory_order_relaxed) != nullptr &&
         PutLayerInFront();
}

std::atomic<bool (*)(const void*)> fault_callback;
Action displaced_fault_action;

void HandleFault(int signal, siginfo_t* info, void* context);

// The program's handler keeps its mask, SA_NODEFER and SA_RESETHAND.
void PutFaultHandlerInFront(int more_flags) {
  Action action = displaced_fault_action;
  action.sa_sigaction = HandleFault;
  action.sa_flags |= SA_SIGINFO | more_flags;
  sigaction(SIGSEGV, &action, nullptr);
}

// A handler of the program's that did not ask for the signal stack may need the
// thread's own. So the first time that it is wanted, baton gives up SA_ONSTACK,
// and with it naming overflows. Returns whether the signal should come again.
bool LeaveSignalStack() {
  static BATON_THREAD_LOCAL bool left = false;
  const int flags = displaced_fault_action.sa_flags;
  stack_t stack = {};
  Action current = {};
  if ((flags & SA_ONSTACK) != 0 || std::exchange(left, true) ||
      sigaltstack(nullptr, &stack) != 0 || (stack.ss_flags & SS_ONSTACK) == 0 ||
      sigaction(SIGSEGV, nullptr, &current) != 0) {
    return false;
  }
  // If it is neither, a later handler has called this one, and chose the stack.
  const bool in_front =
      current.sa_sigaction == HandleFault ||
      (current.sa_handler == SIG_DFL && (flags & SA_RESETHAND) != 0);
  if (in_front) PutFaultHandlerInFront(0);
  return in_front;
}

void HandleFault(int signal, siginfo_t* info, void* context) {
  // Pairs with the release in InstallFaultHandler.
  const auto on_fault = fault_callback.load(std::memory_order_acquire);
  const bool is_fault = info != nullptr && info->si_code > 0;  // Not kill().
  // A fault repeats on return, which leaves its true address in the core. One
  // that the kernel raised for want of room for a signal frame does not.
  const bool repeats = is_fault && info->si_code != SI_KERNEL;
  const int saved_errno = errno;
  const bool overflow = is_fault && on_fault(info->si_addr);
  errno = saved_errno;
  const Action& action = displaced_fault_action;
  if (HasHandler(action) && !overflow && info != nullptr &&
      LeaveSignalStack()) {
    if (repeats) return;
    sigset_t until_return;
    sigfillset(&until_return);
    pthread_sigmask(SIG_BLOCK, &until_return, nullptr);
    Syscall(SYS_rt_tgsigqueueinfo, getpid(), ThreadId(), signal, info);
  } else if (HasHandler(action)) {
    CallHandler(action, signal, info, context);
  } else if (is_fault || action.sa_handler == SIG_DFL) {
    std::signal(signal, SIG_DFL);
    if (!repeats) raise(signal);
  }
}

}  // namespace

BlockAllSignals::BlockAllSignals() {
  sigset_t all;
  sigfillset(&all);
  sigemptyset(&previous_);
  pthread_sigmask(SIG_SETMASK, &all, &previous_);
}

BlockAllSignals::~BlockAllSignals() {
  pthread_sigmask(SIG_SETMASK, &previous_, nullptr);
}

void InstallPreemptHandler(void (*on_preempt)()) {
  preempt_callback.store(on_preempt, std::memory_order_release);
  PutLayerInFront();
}

bool SendPreemptSignal(pid_t tid, std::optional<int64_t> cpu_time) {
  if (!CanPreempt()) return true;  // As if it had been ignored.
  const pid_t pid = getpid();
  siginfo_t info = {};
  info.si_signo = SIGURG;
  info.si_code = SI_QUEUE;
  info.si_pid = pid;
  info.si_value.sival_ptr = &preempt_callback;
  TargetEntry(tid).store(tid);
  if (cpu_time.has_value() && ThreadCpuTime(tid) != *cpu_time) return false;
  Syscall(SYS_rt_tgsigqueueinfo, pid, tid, SIGURG, &info);
  return true;
}

bool TickSignal::Arm(pid_t tid) {
  Disarm();
  if (!CanPreempt()) return false;
  sigevent event = {};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = SIGURG;
  event.sigev_value.sival_ptr = &preempt_callback;
  event._sigev_un._tid = tid;
  int timer = 0;
  const intptr_t result =
      Syscall(SYS_timer_create, ThreadCpuClock(tid), &event, &timer);
  if (result == -EAGAIN) tick_refused.store(true, std::memory_order_relaxed);
  if (result != 0) return false;
  timer_ = timer;
  // A timer that is already due when it is set fires at once, not at a tick.
  const itimerspec once = {.it_value = ToTimespec(20'000)};
  return Syscall(SYS_timer_settime, timer_, 0, &once) == 0;
}

bool TickSignal::QuotaWasSpent() {
  return tick_refused.load(std::memory_order_relaxed);
}

void TickSignal::Disarm() {
  if (timer_ >= 0) Syscall(SYS_timer_delete, timer_);
  timer_ = -1;
}

void InstallFaultHandler(bool (*on_fault)(const void* address)) {
  const std::lock_guard lock(install_lock);
  if (fault_callback.load(std::memory_order_relaxed) != nullptr) return;
  sigaction(SIGSEGV, nullptr, &displaced_fault_action);
  fault_callback.store(on_fault, std::memory_order_release);
  PutFaultHandlerInFront(SA_ONSTACK);
}

}  // namespace baton::kernel
