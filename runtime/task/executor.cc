// Every accepted task is a member of one group, which launches only
// max_concurrency of them at a time.
//
// There are no long-lived runners. A runner would use up its time slice on many
// short tasks, be preempted, and hold a thread; a fiber that ends passes its
// thread to the next without a switch.

#include "baton/executor.h"

#include <exception>
#include <memory>
#include <string>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "baton/deadline.h"
#include "baton/internal/wait.h"
#include "runtime/task/group.h"
#include "runtime/task/task.h"

namespace baton {

class Executor::State {
 public:
  explicit State(const ExecutorOptions& options)
      : name_(options.name, 0, internal::kNameLimit),
        group_(internal::NewGroup(
            nullptr,
            {.priority = internal::Resolve(options.priority, Priority::kNormal),
             .name = name_.empty() ? nullptr : name_.c_str(),
             .max_running = static_cast<uint32_t>(options.max_concurrency),
             .max_held = static_cast<uint32_t>(options.max_queued)})) {}
  ~State() { internal::ReleaseGroup(group_); }

  internal::Group* group() const { return group_; }

  int AwaitIdle(Deadline deadline, bool cancellable) {
    return internal::WaitForGroup(
        group_, {internal::WaitReason::kDrain, deadline, cancellable});
  }

 private:
  const std::string name_;
  internal::Group* const group_;
};

Executor::Executor(const ExecutorOptions& options)
    : state_(std::make_unique<State>(options)) {
  if (options.max_concurrency < 1) {
    internal::Fatal("ExecutorOptions::max_concurrency must be at least 1");
  }
  if (options.max_queued < 0) {
    internal::Fatal("ExecutorOptions::max_queued must not be negative");
  }
  if (!internal::IsPriority(options.priority)) {
    internal::Fatal(
        "ExecutorOptions::priority is not one of Priority's values");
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
  internal::ShardIfContended(state_->group());
  return Place(internal::Reserve(state_->group()) ? state_.get() : nullptr);
}

void Executor::Unreserve::operator()(State* state) const {
  internal::Unreserve(state->group());
}

void Executor::Admit(State* state, internal::Task* task) {
  internal::StartMember(state->group(), task);
}

absl::Status Executor::Refusal() const {
  return absl::ResourceExhaustedError(
      absl::StrCat("the executor's queue is full: max_queued is ",
                   state_->group()->max_held));
}

std::exception_ptr Executor::RefusalAsException() const {
  return std::make_exception_ptr(std::system_error(
      std::make_error_code(std::errc::resource_unavailable_try_again),
      std::string(Refusal().message())));
}

}  // namespace baton
