// Every accepted task is a member of one group, which launches only
// max_concurrency of them at a time.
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
#include "runtime/task/task.h"

namespace baton {

class Executor::State {
 public:
  explicit State(const ExecutorOptions& options)
      : options_(options), group_(internal::NewGroup(nullptr, {})) {
    group_->running_limit = options.max_concurrency;
  }
  ~State() { internal::ReleaseGroup(group_); }

  const ExecutorOptions& options() const { return options_; }
  internal::Group* group() const { return group_; }

  bool Reserve() {
    if (options_.max_queued == 0) return true;
    const internal::Locked locked(group_->lock);
    const int64_t taken = int64_t{group_->reserved} +
                          group_->unfinished.load(std::memory_order_relaxed);
    if (taken - options_.max_concurrency >= options_.max_queued) return false;
    ++group_->reserved;
    return true;
  }

  void Unreserve() {
    if (options_.max_queued == 0) return;
    const internal::Locked locked(group_->lock);
    --group_->reserved;
  }

  int AwaitIdle(Deadline deadline, bool cancellable) {
    return internal::WaitForGroup(
        group_, {internal::WaitReason::kDrain, deadline, cancellable});
  }

 private:
  const ExecutorOptions options_;
  internal::Group* const group_;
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

void Executor::Admit(State* state, internal::Task* task) {
  internal::StartMember(state->group(), task, nullptr);
}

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
