// Calls a function when a thread ends: after the destructors of its
// thread_local objects, and never inside exit(). It needs no first-use guard,
// which a fork could leave locked in the child.

#ifndef BATON_KERNEL_SHIM_THREAD_EXIT_H_
#define BATON_KERNEL_SHIM_THREAD_EXIT_H_

#include <atomic>
#include <cstdint>

namespace baton::kernel {

class ThreadExitHook {
 public:
  constexpr explicit ThreadExitHook(void (*function)(void*))
      : function_(function) {}

  // For the calling thread, with a `value` that is not null. False if there is
  // no memory. Aborts if the process has no pthread key left.
  bool Arm(void* value);

 private:
  void (*const function_)(void*);
  std::atomic<int64_t> key_{-1};
};

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_THREAD_EXIT_H_
