// Every accepted task is a member of one group, but only max_concurrency of
// them are launched; a task that ends launches the oldest of the rest. Below
// that limit the executor adds one atomic at each end of a task, and no lock.
//
// There are no long-lived runners. A runner would use up its time slice on many
// short tasks, be preempted, and hold a thread; a fiber that ends passes its
// thread to the next without a switch.

#include "baton/executor.h"

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "baton/deadline.h"
#include "baton/internal/wait.h"
#include "runtime/sched/runnable.h"
#include "runtime/task/task.h"

namespace baton {

using internal::Task;

class Executor::State {
 public:
  explicit State(const ExecutorOptions& options)
      : options_(options), group_(internal::NewGroup(nullptr, {})) {}
  ~State() { internal::ReleaseGroup(group_); }

  const ExecutorOptions& options() const { return options_; }
  internal::Node* group() const { return group_; }

  bool Reserve() {
    if (options_.max_queued == 0) return true;
    const int64_t limit =
        int64_t{options_.max_concurrency} + options_.max_queued;
    int64_t places = places_.load(std::memory_order_relaxed);
    while (places < limit) {
      if (places_.compare_exchange_weak(places, places + 1,
                                        std::memory_order_relaxed)) {
        return true;
      }
    }
    return false;
  }

  void Unreserve() {
    if (options_.max_queued != 0) {
      places_.fetch_sub(1, std::memory_order_relaxed);
    }
  }

  void Admit(Task* task) {
    const NoPreempt no_preempt;
    internal::AttachMember(group_, task, nullptr);
    // Acquire and release, as in Retire: a task sees what the one whose turn it
    // took wrote.
    if (unretired_.fetch_add(1, std::memory_order_acq_rel) >=
        options_.max_concurrency) {
      const internal::Locked locked(lock_);
      if (early_turns_ == 0) return queue_.Push(task);
      --early_turns_;
    }
    internal::Launch(task);
  }

  void Retire() {
    const NoPreempt no_preempt;
    Unreserve();
    if (unretired_.fetch_sub(1, std::memory_order_acq_rel) <=
        options_.max_concurrency) {
      return;
    }
    Task* next = nullptr;
    {
      const internal::Locked locked(lock_);
      next = static_cast<Task*>(queue_.Pop());
      if (next == nullptr) ++early_turns_;
    }
    if (next != nullptr) internal::Launch(next);
  }

  int AwaitIdle(Deadline deadline, bool cancellable) {
    return internal::WaitForGroup(
        group_, {internal::WaitReason::kDrain, deadline, cancellable});
  }

 private:
  const ExecutorOptions options_;
  internal::Node* const group_;
  std::atomic<int64_t> places_{0};  // Counted only if the queue has a bound.
  std::atomic<int64_t> unretired_{0};
  internal::Lock lock_;  // Guards the rest.
  internal::RunList queue_;
  int early_turns_ =
      0;  // Passed on to tasks that had not reached the queue yet.
};

Executor::Executor(ExecutorOptions options)
    : state_(std::make_unique<State>(options)) {
  if (options.max_concurrency < 1) {
    internal::Fatal("ExecutorOptions::max_concurrency must be at least 1");
  }
  if (options.max_queued < 0) {
    internal::Fatal("ExecutorOptions::max_queued must not be negative");
  }
}

Executor::~Executor() {
  if (internal::RunsInside(state_->group())) {
    internal::Fatal("an Executor was destroyed by one of its own tasks");
  }
  state_->AwaitIdle({}, /*cancellable=*/false);
}

absl::Status Executor::Drain(Deadline deadline) {
  if (internal::RunsInside(state_->group())) {
    return absl::FailedPreconditionError(
        "Executor::Drain was called by one of the executor's own tasks");
  }
  return internal::WaitStatus(
      state_->AwaitIdle(deadline, /*cancellable=*/true));
}

void Executor::Cancel() { internal::Cancel(state_->group()); }

Executor::Place Executor::Reserve() {
  Checkpoint();
  return Place(state_->Reserve() ? state_.get() : nullptr);
}

void Executor::Unreserve::operator()(State* state) const { state->Unreserve(); }

void Executor::Admit(State* state, Task* task) { state->Admit(task); }

void Executor::Retire(State* state) { state->Retire(); }

absl::Status Executor::Refusal() const {
  return absl::ResourceExhaustedError(
      absl::StrCat("the executor's queue is full: max_queued is ",
                   state_->options().max_queued));
}

std::exception_ptr Executor::RefusalAsException() const {
  return std::make_exception_ptr(std::system_error(
      std::make_error_code(std::errc::resource_unavailable_try_again),
      std::string(Refusal().message())));
}

}  // namespace baton
