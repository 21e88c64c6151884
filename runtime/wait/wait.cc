#include "baton/internal/wait.h"

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <optional>

#include "absl/container/fixed_array.h"
#include "kernel_shim/clock.h"
#include "runtime/entry/scheduler.h"
#include "runtime/wait/node.h"
#include "runtime/wait/waiter.h"

namespace baton::internal {
namespace {

constexpr size_t kInlineCases = 8;

// Whether a case's lock is left out of AllLocked.
bool LockedApart(const Operation& operation, std::span<const Case> cases) {
  return operation.passive && cases.size() > 1;
}

// The distinct locks of some cases, held in address order.
class AllLocked : public WakeList {
 public:
  explicit AllLocked(std::span<const Case> cases) : locks_(cases.size()) {
    end_ = locks_.data();
    for (const Case& one : cases) {
      const Operation& operation = CaseAccess::Get(one);
      if (operation.lock != nullptr && !LockedApart(operation, cases)) {
        *end_++ = operation.lock;
      }
    }
    if (cases.size() > 1) {
      std::sort(locks_.data(), end_, std::less<>());
      end_ = std::unique(locks_.data(), end_);
    }
    std::for_each(locks_.data(), end_, [](Lock* lock) { lock->lock(); });
  }
  ~AllLocked() {
    std::for_each(locks_.data(), end_, [](Lock* lock) { lock->unlock(); });
  }

 private:
  absl::FixedArray<Lock*, kInlineCases> locks_;
  Lock** end_;
};

// Lets cancellation of `node`, which may be null, end a wait.
class CancelWatch {
 public:
  CancelWatch(Node* node, Waiter& waiter) : node_(node) {
    if (node_ == nullptr) return;
    watcher_.waiter = &waiter;
    Locked locked(node_->lock);
    if (const int why = node_->cancelled.load(std::memory_order_relaxed)) {
      if (waiter.Win(why)) locked.Add(&waiter);
    } else {
      node_->watchers.PushFront(&watcher_);
    }
  }
  ~CancelWatch() {
    if (node_ == nullptr) return;
    const std::lock_guard guard(node_->lock);
    if (watcher_.links.linked()) node_->watchers.Remove(&watcher_);
  }

 private:
  Node* const node_;
  Watcher watcher_;
};

// A plain thread that waits for a socket needs a runtime to poll for it.
bool NeedsPoller(WaitReason reason) {
  return (reason == WaitReason::kSelect || reason >= WaitReason::kRead) &&
         PollsForIo();
}

int SleepLinked(Waiter& waiter, const WaitOptions& options, Node* node,
                Job* child) {
  const CancelWatch watch(node, waiter);
  std::optional<RuntimeUse> use;
  Worker* self = this_worker;
  if (self == nullptr) {
    if (NeedsPoller(options.reason)) use.emplace();
  } else {
    self->reason.store(options.reason, std::memory_order_relaxed);
  }
  const int outcome =
      waiter.Sleep(options.reason, DeadlineAccess::Nanos(options.deadline),
                   node != nullptr ? &node->deadline : nullptr, child);
  if (self != nullptr) {
    self->reason.store(WaitReason::kNone, std::memory_order_relaxed);
  }
  return outcome;
}

bool HasPassed(Deadline deadline) {
  const int64_t when = DeadlineAccess::Nanos(deadline);
  return when != kNever && (when == 0 || when <= kernel::Now());
}

// Brings the deadline forward to that of the earliest OnDeadline case, unless
// that is later. Returns what a timeout then stands for.
int SetAlarm(std::span<const Case> cases, Deadline& deadline) {
  int outcome = kWaitTimedOut;
  for (int i = static_cast<int>(cases.size()) - 1; i >= 0; --i) {
    const Deadline ready_at = CaseAccess::Get(cases[i]).ready_at;
    if (ready_at == Deadline() || ready_at > deadline) continue;
    deadline = ready_at;
    outcome = i;
  }
  return outcome;
}

int AttemptOrSleep(std::span<const Case> cases, const WaitOptions& options,
                   Job* (*claim)(void*)) {
  Node* node = options.cancellable ? CurrentNode() : nullptr;
  if (const int why = Interruption(node)) return why;
  const bool late = HasPassed(options.deadline);

  Worker* worker = ParkableWorker();
  Waiter waiter(worker);
  absl::FixedArray<WaitNode, kInlineCases> nodes(cases.size());
  const int count = static_cast<int>(cases.size());
  const auto link = [&](int i, const Operation& operation) {
    nodes[i] = {.waiter = &waiter, .operation = &operation, .index = i};
    options.in_front ? operation.queue->PushFront(&nodes[i])
                     : operation.queue->PushBack(&nodes[i]);
  };
  {
    AllLocked locked(cases);
    for (int i = 0; i < count; ++i) {
      const Operation& operation = CaseAccess::Get(cases[i]);
      if (operation.lock == nullptr) {
        if (HasPassed(operation.ready_at)) return i;
        continue;
      }
      const bool apart = LockedApart(operation, cases);
      if (apart) operation.lock->lock();
      const bool committed = operation.attempt(operation, locked);
      if (apart) operation.lock->unlock();
      if (committed) return i;
    }
    if (late) return kWaitTimedOut;
    for (int i = 0; i < count; ++i) {
      const Operation& operation = CaseAccess::Get(cases[i]);
      if (operation.lock != nullptr && !LockedApart(operation, cases)) {
        link(i, operation);
      }
    }
  }
  // The others may have become ready since; then we are our own waker.
  for (int i = 0; i < count; ++i) {
    const Operation& operation = CaseAccess::Get(cases[i]);
    if (!LockedApart(operation, cases)) continue;
    Locked locked(*operation.lock);
    if (!operation.attempt(operation, locked)) {
      link(i, operation);
    } else if (waiter.Win(i)) {
      locked.Add(&waiter);
    }
  }

  Job* child = claim != nullptr && worker != nullptr
                   ? claim(CaseAccess::Get(cases[0]).source)
                   : nullptr;
  WaitOptions sleep = options;
  const int on_timeout = SetAlarm(cases, sleep.deadline);
  const int outcome = SleepLinked(waiter, sleep, node, child);

  // The winner unlinked its own node. Taking the other locks also waits out any
  // waker that is still looking at this waiter.
  for (int i = 0; i < count; ++i) {
    if (i == outcome || nodes[i].operation == nullptr) continue;
    const std::lock_guard guard(*nodes[i].operation->lock);
    if (nodes[i].links.linked()) nodes[i].operation->queue->Remove(&nodes[i]);
  }
  return outcome == kWaitTimedOut ? on_timeout : outcome;
}

int WaitForCases(std::span<const Case> cases, const WaitOptions& options,
                 Job* (*claim)(void*)) {
  CheckNotForked();
  const NoSignal no_signal;
  const int saved_errno = errno;
  const int outcome = AttemptOrSleep(cases, options, claim);
  errno = saved_errno;
  return outcome;
}

}  // namespace

void WakeList::Add(Waiter* waiter) {
  (first_ == nullptr ? first_ : last_->next_to_wake_) = waiter;
  last_ = waiter;
}

void WakeList::WakeAll() {
  for (Waiter* waiter = first_; waiter != nullptr;) {
    Waiter* next = waiter->next_to_wake_;
    waiter->Wake();
    waiter = next;
  }
}

bool WaitQueue::ClaimNode(WaitNode* node, WakeList& wake) {
  Remove(node);
  if (!node->waiter->Win(node->index)) return false;
  wake.Add(node->waiter);
  return true;
}

const Operation* WaitQueue::ClaimFront(WakeList& wake) {
  while (WaitNode* node = front()) {
    if (ClaimNode(node, wake)) return node->operation;
  }
  return nullptr;
}

int Wait(std::span<const Case> cases, const WaitOptions& options) {
  return WaitForCases(cases, options, nullptr);
}

int WaitForChild(const Operation& operation, const WaitOptions& options,
                 Job* (*claim)(void*)) {
  const Case only = CaseAccess::Make(operation);
  return WaitForCases({&only, 1}, options, claim);
}

int Interruption() { return Interruption(CurrentNode()); }

absl::Status WaitError(int result) {
  switch (result) {
    case kWaitCancelled:
      return absl::CancelledError("the fiber was cancelled");
    case kWaitExpired:
      return absl::DeadlineExceededError("the fiber's deadline has passed");
    default:
      return absl::DeadlineExceededError("the wait's deadline has passed");
  }
}

}  // namespace baton::internal
