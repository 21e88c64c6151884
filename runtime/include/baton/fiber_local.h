// A thread_local value passes to the thread's next fiber, as in a thread pool.
// A FiberLocal value does not: each fiber gets a fresh one.
//
//   baton::FiberLocal<std::string> request_id;
//
//   *request_id = request.id();
//   ...
//   Log(*request_id, message);

#ifndef BATON_FIBER_LOCAL_H_
#define BATON_FIBER_LOCAL_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "baton/internal/export.h"

namespace baton {
namespace internal {

using LocalValue = std::unique_ptr<void, void (*)(void*)>;

// Names one FiberLocal. No key is used twice, so a new FiberLocal never finds
// the values of an old one at the same address.
class BATON_API LocalKey {
 public:
  // The caller's value, or null.
  void* Find() const;
  void* Insert(LocalValue value);

 private:
  std::atomic<uint64_t> id_{0};  // Chosen by the first Insert.
};

}  // namespace internal

// A fiber's value is made when it first asks, and is not inherited by its
// children. Values are destroyed, newest first, when the fiber ends and before
// it can be joined, even if the FiberLocal has gone by then.
//
// A plain thread has a value too, destroyed when the thread ends but not when
// the process exits.
template <class T>
class FiberLocal {
 public:
  // Each value starts as T().
  constexpr FiberLocal() : make_([](const FiberLocal&) { return new T(); }) {}

  // Each value starts as a copy of `initial`.
  constexpr explicit FiberLocal(T initial)
      : make_([](const FiberLocal& self) { return new T(*self.initial_); }),
        initial_(std::move(initial)) {}

  FiberLocal(const FiberLocal&) = delete;
  FiberLocal& operator=(const FiberLocal&) = delete;

  // The caller's value. Its address does not change.
  T& Get() const {
    void* value = key_.Find();
    if (value == nullptr) {
      value = key_.Insert(internal::LocalValue(
          make_(*this), [](void* made) { delete static_cast<T*>(made); }));
    }
    return *static_cast<T*>(value);
  }
  T& operator*() const { return Get(); }
  T* operator->() const { return std::addressof(Get()); }

 private:
  mutable internal::LocalKey key_;
  T* (*make_)(const FiberLocal&);
  std::optional<T> initial_;
};

}  // namespace baton

#endif  // BATON_FIBER_LOCAL_H_
