// The one way to wait. Channels, locks, joins, sleeps and sockets are all built
// on it, for fibers and plain threads alike.
//
// A *source* is some state under a Lock, with a WaitQueue. A waiter locks every
// source it is interested in and attempts each in order. If none is ready it
// links a WaitNode into each queue, unlocks and sleeps. A waker changes the
// state under the lock and claims a node, which is a CAS on the waiter's one
// `winner` word. Timers and cancellation compete for the same word. So exactly
// one party wins; it completes the operation on the waiter's behalf and wakes
// it, once, and the losers have consumed nothing.
//
//   void Notify() {
//     Locked locked(lock_);
//     notified_ = true;
//     while (queue_.Claim(locked) != nullptr) {}
//   }  // Unlocks, then wakes: a woken waiter may destroy the source.

#ifndef BATON_INTERNAL_WAIT_H_
#define BATON_INTERNAL_WAIT_H_

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "baton/deadline.h"
#include "baton/internal/export.h"
#include "baton/internal/list.h"
#include "baton/internal/lock.h"
#include "baton/preempt.h"

namespace baton {
namespace internal {

// Why a fiber waits. Traces store the numbers, so only append.
enum class WaitReason : uint8_t {
  kNone,
  kJoin,
  kSleep,
  kSend,
  kReceive,
  kSelect,
  kMutex,
  kSharedMutex,
  kCondVar,
  kSemaphore,
  kNotification,
  kWaitGroup,
  kDrain,
  kRead,
  kWrite,
  kAccept,
  kConnect,
  kServe,
};

struct CaseAccess;
class Waiter;
class WaitQueue;

// Claimed waiters, woken in order when the list goes out of scope.
class WakeList {
 public:
  WakeList() = default;
  ~WakeList() {
    if (first_ != nullptr) WakeAll();
  }
  WakeList(const WakeList&) = delete;
  WakeList& operator=(const WakeList&) = delete;

  void Add(Waiter* waiter);

 private:
  BATON_API void WakeAll();

  NoSignal no_signal_;  // A claimed waiter has nobody else to wake it.
  Waiter* first_ = nullptr;
  Waiter* last_ = nullptr;
};

// Holds a source's lock, and preemption off. Never wait while one lives.
class Locked : public WakeList {
 public:
  explicit Locked(Lock& lock) : lock_(lock) { lock_.lock(); }
  ~Locked() { lock_.unlock(); }

 private:
  Lock& lock_;
};

// One thing to wait for at one source.
struct Operation {
  Lock* lock = nullptr;  // Null: ready from `ready_at` on.
  WaitQueue* queue = nullptr;
  // Runs under `lock`. Completes the operation and returns true, or returns
  // false, and the waiter joins `queue`. Must not throw.
  bool (*attempt)(const Operation&, WakeList&) = nullptr;
  // For `attempt`, and for the waker that claims this operation.
  void* source = nullptr;
  void* value = nullptr;
  void* outcome = nullptr;
  // `attempt` only looks, so it may run twice. Such a lock is held by itself or
  // innermost, never around another case's attempt, which may run users' code.
  bool passive = false;
  Deadline ready_at = {};
};

// A waiter's place in one queue. It lives on the waiter's stack.
struct WaitNode {
  Links<WaitNode> links;
  Waiter* waiter = nullptr;
  const Operation* operation = nullptr;
  int index = 0;
};

// First in, first out. Every call needs the source's lock.
class WaitQueue : public List<WaitNode> {
 public:
  // Removes nodes from the front until it wins one's waiter, adds that waiter
  // to `wake`, and returns its operation for the caller to complete. Null if no
  // waiter is left.
  const Operation* Claim(WakeList& wake) {
    return empty() ? nullptr : ClaimFront(wake);
  }
  // The same for one node, wherever it is. Returns whether it won the waiter.
  BATON_API bool ClaimNode(WaitNode* node, WakeList& wake);

 private:
  BATON_API const Operation* ClaimFront(WakeList& wake);
};

}  // namespace internal

// Something that Select can wait for. Case{} is never ready. A Case is a small
// value that refers to its source and arguments, which must outlive its use.
class Case {
 public:
  Case() = default;

 private:
  friend struct internal::CaseAccess;
  internal::Operation operation_;
};

namespace internal {

struct CaseAccess {
  static Case Make(const internal::Operation& operation) {
    Case result;
    result.operation_ = operation;
    return result;
  }
  static const internal::Operation& Get(const Case& of) {
    return of.operation_;
  }
};

// What Wait returns when no case committed.
inline constexpr int kWaitTimedOut = -1;   // The call's own deadline.
inline constexpr int kWaitCancelled = -2;  // The fiber was cancelled.
inline constexpr int kWaitExpired = -3;    // The fiber's deadline.

struct WaitOptions {
  WaitReason reason = WaitReason::kNone;
  Deadline deadline = {};
  bool cancellable = true;
  bool in_front = false;  // Joins its queues ahead of the other waiters.
};

// Commits the lowest ready case, waiting for one if need be, and returns its
// index. Cancellation beats readiness, which beats the call's deadline. Once
// this returns no waker touches the arguments, and the sources may be
// destroyed.
BATON_API int Wait(std::span<const Case> cases, const WaitOptions& options);

inline int Wait(const Operation& operation, const WaitOptions& options) {
  const Case only = CaseAccess::Make(operation);
  return Wait({&only, 1}, options);
}

// kWaitCancelled, kWaitExpired or 0: what a fast path checks before it skips
// Wait.
BATON_API int Interruption();

// Whether the caller is a fiber in the program's own code, outside any
// BlockingRegion, and not in the child of a fork.
BATON_API bool MayPark();

// OK for an index; otherwise Cancelled or DeadlineExceeded.
BATON_API absl::Status WaitError(int result);
inline absl::Status WaitStatus(int result) {
  return result >= 0 ? absl::OkStatus() : WaitError(result);
}

}  // namespace internal
}  // namespace baton

#endif  // BATON_INTERNAL_WAIT_H_
