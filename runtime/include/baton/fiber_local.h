// A thread_local value passes to the thread's next fiber, as in a thread pool.
// A FiberLocal value does not: each fiber gets a fresh one.
//
//   baton::FiberLocal<std::string> request_id;
//
//   *request_id = request.id();
//   ...
//   Log(*request_id, message);
//
// An InheritedLocal is the same, but follows the work into other fibers.

#ifndef BATON_FIBER_LOCAL_H_
#define BATON_FIBER_LOCAL_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "baton/internal/export.h"

namespace baton {
namespace internal {

using LocalValue = std::unique_ptr<void, void (*)(void*)>;

// A link in the list of one fiber's InheritedLocal values.
struct InheritedValue {
  virtual ~InheritedValue() = default;
  virtual InheritedValue* Copy() const = 0;

  uint64_t key = 0;
  InheritedValue* next = nullptr;
};

// Names one FiberLocal. No key is used twice, so a new FiberLocal never finds
// the values of an old one at the same address.
class BATON_API LocalKey {
 public:
  // The caller's value, or null.
  void* Find() const;
  void* Insert(LocalValue value);

  InheritedValue* FindInherited() const;
  InheritedValue* Insert(std::unique_ptr<InheritedValue> value);

 private:
  uint64_t Id();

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

// As FiberLocal, but a fiber or an Executor's task starts with a copy of the
// value that its spawner had at Spawn or Schedule. Neither sees the other's
// later changes. Each run of a Serve's handler starts afresh.
//
//   baton::InheritedLocal<std::string> request_id;
//
//   *request_id = request.id();
//   scope.Spawn([] { Log(*request_id, "fetching"); });
//
// Every spawn copies all the values that the spawner has, so have few of them,
// in static storage, and keep a large one in a std::shared_ptr. An exception
// from a copy reaches the spawner, and nothing is spawned.
template <class T>
class InheritedLocal {
  static_assert(std::is_copy_constructible_v<T>,
                "an InheritedLocal's value is copied into each child");

 public:
  // A value that is not inherited starts as T(), or as a copy of `initial`.
  constexpr InheritedLocal()
      : make_([](const InheritedLocal&) { return new Value(); }) {}
  constexpr explicit InheritedLocal(T initial)
      : make_([](const InheritedLocal& self) {
          return new Value(*self.initial_);
        }),
        initial_(std::move(initial)) {}

  InheritedLocal(const InheritedLocal&) = delete;
  InheritedLocal& operator=(const InheritedLocal&) = delete;

  // The caller's value. Its address does not change.
  T& Get() const {
    internal::InheritedValue* found = key_.FindInherited();
    if (found == nullptr) {
      found =
          key_.Insert(std::unique_ptr<internal::InheritedValue>(make_(*this)));
    }
    return static_cast<Value*>(found)->value;
  }
  T& operator*() const { return Get(); }
  T* operator->() const { return std::addressof(Get()); }

 private:
  struct Value final : internal::InheritedValue {
    Value() : value() {}
    explicit Value(const T& original) : value(original) {}
    Value* Copy() const override { return new Value(value); }

    T value;
  };

  mutable internal::LocalKey key_;
  Value* (*make_)(const InheritedLocal&);
  std::optional<T> initial_;
};

}  // namespace baton

#endif  // BATON_FIBER_LOCAL_H_
