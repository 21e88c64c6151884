#include "baton/cancel.h"

#include <pthread.h>

#include <atomic>
#include <memory>
#include <utility>

#include "runtime/entry/scheduler.h"
#include "runtime/task/task.h"

namespace baton {
namespace internal {

// An OnCancel's registration with a node. It is shared with the fiber that a
// deadline starts, and with a Cancel call while that runs the callback.
class CancelCallback : private Watcher, private Timer {
 public:
  CancelCallback(Node* node, absl::AnyInvocable<void()> callback)
      : node_(node), callback_(std::move(callback)) {
    node_->refs.fetch_add(1, std::memory_order_relaxed);
    run = [](Watcher* watcher) {
      static_cast<CancelCallback*>(watcher)->Invoke();
    };
    fire = [](Timer* timer) {
      auto* self = static_cast<CancelCallback*>(timer);
      // Detach may have put the deadline off.
      const int64_t deadline =
          self->node_->deadline.load(std::memory_order_relaxed);
      if (deadline > self->when) return deadline;
      Launch(std::exchange(self->on_deadline_, nullptr));
      return kNever;
    };
  }

  // Runs the callback at once if it is due. If it throws, the guard's share has
  // ended and nothing is registered.
  void Register() {
    Reference guards(this);
    // A deadline can be put off, but not brought forward.
    if (node_->deadline.load(std::memory_order_relaxed) != kNever) {
      on_deadline_ = MakeTaskWith([this] {
        refs_.fetch_add(1, std::memory_order_relaxed);
        return [self = Reference(this)] { self->Expire(); };
      });
      on_deadline_->detached.store(true, std::memory_order_relaxed);
      Attach(nullptr, on_deadline_, CurrentPriority());
    }
    static_cast<void>(guards.release());
    const Locked locked(node_->lock);
    if (Interruption(node_) != 0) return Invoke();
    node_->watchers.PushBack(this);
    when = node_->deadline.load(std::memory_order_relaxed);
    if (when != kNever) StartTimer(this);
  }

  // Ends the guard's share. The callback is not running afterwards, unless the
  // caller is inside it.
  void Unregister() {
    const Reference self(this);
    bool inside = false;
    {
      const Locked locked(node_->lock);
      if (links.linked()) node_->watchers.Remove(this);
      Stop();
      inside = running_ && pthread_equal(runner_, pthread_self()) != 0;
    }
    if (on_deadline_ != nullptr) Discard(on_deadline_);
    if (inside) return;
    Wait(
        {.lock = &node_->lock,
         .queue = &returned_,
         .attempt =
             [](const Operation& operation, WakeList&) {
               return !static_cast<CancelCallback*>(operation.source)->running_;
             },
         .source = this},
        {.reason = WaitReason::kNotification, .cancellable = false});
    callback_ = nullptr;
  }

 private:
  struct Unref {
    void operator()(CancelCallback* self) const {
      if (self->refs_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
      self->node_->Unref();
      delete self;
    }
  };
  using Reference = std::unique_ptr<CancelCallback, Unref>;

  void Expire() {
    const Locked locked(node_->lock);
    if (!links.linked()) return;
    node_->watchers.Remove(this);
    Invoke();
  }

  // Called inside a Locked on the node, which it leaves for a while.
  void Invoke() noexcept {
    running_ = true;
    runner_ = pthread_self();
    refs_.fetch_add(1, std::memory_order_relaxed);
    Lock& lock = node_->lock;
    lock.unlock();
    AddHolds(-1);
    {
      const Reference self(this);
      callback_();
      Locked locked(lock);
      running_ = false;
      returned_.Claim(locked);
    }
    AddHolds(1);
    lock.lock();
  }

  Node* const node_;
  absl::AnyInvocable<void()> callback_;
  std::atomic<int> refs_{1};
  Task* on_deadline_ = nullptr;  // The timer takes it when it fires.

  // Under the node's lock.
  bool running_ = false;
  pthread_t runner_{};
  WaitQueue returned_;
};

}  // namespace internal

bool Cancelled() {
  Checkpoint();
  return internal::Interruption() != 0;
}

absl::Status CancelStatus() {
  Checkpoint();
  return internal::WaitStatus(internal::Interruption());
}

Deadline CurrentDeadline() {
  const internal::Node* node = internal::CurrentNode();
  return node == nullptr ? Deadline()
                         : internal::DeadlineAccess::At(
                               node->deadline.load(std::memory_order_relaxed));
}

NoCancel::NoCancel() : hidden_(internal::ExchangeCurrentNode(nullptr)) {}

NoCancel::~NoCancel() { internal::ExchangeCurrentNode(hidden_); }

OnCancel::OnCancel(absl::AnyInvocable<void()> callback) {
  if (callback == nullptr) internal::Fatal("OnCancel needs a callback");
  if (internal::Node* node = internal::CurrentNode()) {
    registration_ = new internal::CancelCallback(node, std::move(callback));
    registration_->Register();
  }
}

OnCancel::~OnCancel() {
  if (registration_ != nullptr) registration_->Unregister();
}

}  // namespace baton
