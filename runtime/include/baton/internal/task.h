// Type erasure for a fiber's callable and result.

#ifndef BATON_INTERNAL_TASK_H_
#define BATON_INTERNAL_TASK_H_

#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <optional>
#include <type_traits>
#include <utility>

#include "baton/internal/export.h"

namespace baton {

struct FiberOptions;

namespace internal {

struct Task;

// A task's storage holds a Result<T>, and behind it the callable.
struct TaskOps {
  size_t size;
  size_t alignment;
  // Calls the callable, keeps its result, and destroys the callable, even if it
  // throws.
  void (*run)(void* storage);
  void (*destroy_callable)(void* storage);
  void (*destroy_result)(void* storage);
};

template <class T>
struct Result {
  template <class F>
  void Fill(F&& fn) {
    value.emplace(std::invoke(std::forward<F>(fn)));
  }
  T Take() { return std::move(*value); }

  std::optional<T> value;
};

template <class T>
struct Result<T&> {
  template <class F>
  void Fill(F&& fn) {
    value = std::addressof(std::invoke(std::forward<F>(fn)));
  }
  T& Take() { return *value; }

  T* value = nullptr;
};

template <>
struct Result<void> {
  template <class F>
  void Fill(F&& fn) {
    std::invoke(std::forward<F>(fn));
  }
  void Take() {}
};

template <class F>
using ResultOf = std::invoke_result_t<std::decay_t<F>>;

template <class F>
struct TaskLayout {
  using R = Result<ResultOf<F>>;
  static constexpr size_t kOffset =
      std::is_empty_v<R>
          ? 0
          : (sizeof(R) + alignof(F) - 1) / alignof(F) * alignof(F);

  static F* Callable(void* storage) {
    return reinterpret_cast<F*>(static_cast<char*>(storage) + kOffset);
  }
  static void Run(void* storage) {
    const std::unique_ptr<void, void (*)(void*)> destroy(storage,
                                                         &DestroyCallable);
    static_cast<R*>(storage)->Fill(std::move(*Callable(storage)));
  }
  static void DestroyCallable(void* storage) { Callable(storage)->~F(); }
  static void DestroyResult(void* storage) { static_cast<R*>(storage)->~R(); }

  static constexpr TaskOps kOps = {
      kOffset + sizeof(F), alignof(F) > alignof(R) ? alignof(F) : alignof(R),
      &Run, &DestroyCallable, &DestroyResult};
};

// For a `catch (...)`: what it caught. If that is the unwinding of pthread_exit
// or pthread_cancel, which may not be stopped, this lets it go on.
inline std::exception_ptr CaughtException() {
  std::exception_ptr exception = std::current_exception();
  if (exception == nullptr) throw;
  return exception;
}

// Returns a task whose storage is raw memory, and where that is. `options` may
// be null. It copies the caller's InheritedLocal values. Of baton's steps in a
// spawn, only this can throw.
BATON_API std::pair<Task*, void*> AllocateTask(const TaskOps& ops,
                                               const FiberOptions* options);
// Frees a task that was never attached and whose storage is raw memory.
BATON_API void FreeTask(Task* task);

// A task that is not yet in the tree or a queue. `make` returns its callable,
// and is called last, so that a failed allocation has moved from nothing.
template <class Make>
Task* MakeTaskWith(Make make, const FiberOptions* options = nullptr) {
  using F = std::invoke_result_t<Make>;
  using Layout = TaskLayout<F>;
  auto [task, storage] = AllocateTask(Layout::kOps, options);
  std::unique_ptr<Task, void (*)(Task*)> guard(task, &FreeTask);
  ::new (storage) typename Layout::R;
  ::new (static_cast<void*>(Layout::Callable(storage))) F(make());
  return guard.release();
}

template <class F>
Task* MakeTask(F&& fn, const FiberOptions* options = nullptr) {
  return MakeTaskWith([&] { return std::decay_t<F>(std::forward<F>(fn)); },
                      options);
}

}  // namespace internal
}  // namespace baton

#endif  // BATON_INTERNAL_TASK_H_
