// Threads on stacks of baton's own.

#ifndef BATON_KERNEL_SHIM_THREAD_H_
#define BATON_KERNEL_SHIM_THREAD_H_

#include <pthread.h>
#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace baton::kernel {

// A system call, so keep the answer. Async-signal-safe.
pid_t ThreadId();

// The size of a pthread's stack.
size_t DefaultStackSize();

// Whether a guard can be had without splitting a mapping (Linux 6.13).
bool HasLightGuards();

// A pthread on a mapping that is reserved but not touched:
//
//   low | guard | signal stack | guard | stack, growing down | TLS | high
//
// That is four mappings to the kernel. Once such threads have half of
// vm.max_map_count, further ones get light guards, or else no signal stack.
//
// Destroying a Thread neither joins it nor frees its mapping.
class Thread {
 public:
  static constexpr size_t kGuardSize = size_t{64} << 10;

  // The address space that Start takes.
  static size_t MappingSize(size_t stack_size);

  // How many threads fit in that many mappings.
  static int64_t MostWithoutLightGuards(int64_t max_map_count);

  Thread() = default;
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;

  // Runs `main(arg)` with at least `stack_size` bytes of stack. Returns 0 or an
  // error number. The thread inherits the caller's signal mask, CPU mask and
  // scheduling policy.
  int Start(size_t stack_size, void (*main)(void*), void* arg);

  // From Start until it has been joined.
  bool started() const { return mapping_ != nullptr; }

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
  enum class Guards : uint8_t { kMappings, kLight, kOverSignalStack };

  static void* Run(void* self);

  char* stack_bottom() const;
  bool InstallGuards();
  void Unmap();

  pthread_t handle_ = {};
  char* mapping_ = nullptr;
  size_t mapping_size_ = 0;
  void (*main_)(void*) = nullptr;
  void* arg_ = nullptr;
  std::atomic<pid_t> tid_{0};
  Guards guards_ = Guards::kOverSignalStack;
};

// The kernel keeps the first 15 bytes.
void NameThisThread(const char* name);

// Whether a process that the calling thread started has yet to be waited for.
bool ThisThreadHasChildren();

// Keeps dlclose from unmapping the library or plug-in that this code is in,
// since threads, signal handlers and the destructors of keys outlive that. It
// takes the dynamic loader's lock, so call it from a static initialiser.
void StayLoaded();

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_THREAD_H_
