// Threads on stacks of baton's own.

#ifndef BATON_KERNEL_SHIM_THREAD_H_
#define BATON_KERNEL_SHIM_THREAD_H_

#include <pthread.h>
#include <sys/types.h>

#include <cstddef>

namespace baton::kernel {

// A system call, so keep the answer. Async-signal-safe.
pid_t ThreadId();

// The size of a pthread's stack.
size_t DefaultStackSize();

// Whether a guard can be had without splitting a mapping (Linux 6.13).
bool HasLightGuards();

// A pthread on a mapping that is reserved but not touched:
//
//   low | signal stack | guard | stack, growing down | static TLS | high
//
// Destroying a Thread neither joins it nor frees its mapping.
class Thread {
 public:
  static constexpr size_t kGuardSize = size_t{64} << 10;

  // The address space that Start takes.
  static size_t MappingSize(size_t stack_size);

  Thread() = default;
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;

  // Runs `main(arg)` with at least `stack_size` bytes of stack. Returns 0 or an
  // error number. The thread inherits the caller's signal mask, CPU mask and
  // scheduling policy.
  int Start(size_t stack_size, void (*main)(void*), void* arg);

  // Waits for the thread, if one was started, and frees its mapping. Start may
  // follow.
  void Join();
  // The same if the thread has ended. Otherwise returns false at once.
  bool TryJoin();

  // Whether a fault at `address` is an overflow. Async-signal-safe.
  bool IsGuard(const void* address) const;

  // Lets the thread, which must be the caller, handle an overflow.
  void UseSignalStack();

  // Frees the stack's pages below `keep_from`. The thread must be the caller,
  // or be asleep with no frame below that address.
  void TrimStack(const void* keep_from);

 private:
  static void* Run(void* self);

  char* stack_bottom() const;
  void Unmap();

  pthread_t handle_ = {};
  char* mapping_ = nullptr;
  size_t mapping_size_ = 0;
  void (*main_)(void*) = nullptr;
  void* arg_ = nullptr;
};

// The kernel keeps the first 15 bytes.
void NameThisThread(const char* name);

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_THREAD_H_
