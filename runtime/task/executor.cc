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
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "baton/deadline.h"
#include "baton/internal/wait.h"
#include "runtime/task/group.h"
#include "runtime/task/meter.h"
#include "runtime/task/service.h"
#include "runtime/task/task.h"

namespace baton {
namespace {

internal::Service::Options Check(const ExecutorOptions& options) {
  const std::pair<bool, const char*> faults[] = {
      {options.max_concurrency < 1,
       "ExecutorOptions::max_concurrency must be at least 1"},
      {options.max_queued < 0,
       "ExecutorOptions::max_queued must not be negative"},
      {!internal::IsPriority(options.priority),
       "ExecutorOptions::priority is not one of Priority's values"},
      {options.queue_target < absl::ZeroDuration(),
       "ExecutorOptions::queue_target must not be negative"}};
  for (const auto& [faulty, message] : faults) {
    if (faulty) internal::Fatal(message);
  }
  return {.kind = internal::Service::Kind::kExecutor,
          .name = options.name,
          .priority = internal::Resolve(options.priority, Priority::kNormal),
          .queue_target = options.queue_target,
          .max_running = static_cast<uint32_t>(options.max_concurrency),
          .max_held = static_cast<uint32_t>(options.max_queued)};
}

}  // namespace

class Executor::State : public internal::Service {
 public:
  using Service::Service;

  bool NeedsTiming() const {
    return meter.has_target() ||
           internal::Asked(internal::kQueueWait | internal::kQueueStats |
                           (name.empty() ? 0 : internal::kMetrics));
  }

  int AwaitIdle(Deadline deadline, bool cancellable) {
    return internal::WaitForGroup(
        group, {internal::WaitReason::kDrain, deadline, cancellable});
  }
};

Executor::Executor(const ExecutorOptions& options)
    : state_(std::make_unique<State>(Check(options))) {}

Executor::~Executor() {
  if (internal::RunsInside(state_->group)) {
    internal::Fatal("an Executor was destroyed by one of its own tasks");
  }
  state_->AwaitIdle({}, /*cancellable=*/false);
}

absl::Status Executor::Drain(Deadline deadline) {
  if (internal::RunsInside(state_->group)) {
    return absl::FailedPreconditionError(
        "Executor::Drain was called by one of the executor's own tasks");
  }
  return internal::WaitStatus(
      state_->AwaitIdle(deadline, /*cancellable=*/true));
}

void Executor::Cancel() { internal::Cancel(state_->group); }

Executor::Place Executor::Reserve(Refusal& refusal) {
  Checkpoint();
  State& state = *state_;
  internal::ShardIfContended(state.group);
  bool overloaded = false;
  // Asked each time, since a static Executor may be older than the question.
  if (state.NeedsTiming()) {
    state.meter.TurnOn();
    overloaded = state.meter.Refuses();
  }
  if (!overloaded && internal::Reserve(state.group)) return Place(&state);
  refusal = overloaded ? Refusal::kOverloaded : Refusal::kFull;
  state.refused.fetch_add(1, std::memory_order_relaxed);
  return nullptr;
}

void Executor::Unreserve::operator()(State* state) const {
  internal::Unreserve(state->group);
}

void Executor::Admit(State* state, internal::Task* task) {
  if (state->meter.on()) state->meter.NoteQueued(task);
  internal::StartMember(state->group, task);
}

absl::Status Executor::AsStatus(Refusal refusal) const {
  if (refusal == Refusal::kOverloaded) {
    return absl::ResourceExhaustedError(
        "the executor is overloaded: tasks would wait longer than its "
        "queue_target");
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      "the executor's queue is full: max_queued is ", state_->group->max_held));
}

std::exception_ptr Executor::AsException(Refusal refusal) const {
  return std::make_exception_ptr(std::system_error(
      std::make_error_code(std::errc::resource_unavailable_try_again),
      std::string(AsStatus(refusal).message())));
}

ExecutorStats Executor::ReadStats() const {
  internal::CheckNotForked();
  internal::MeterReading reading;
  state_->meter.AddTo(reading);
  const internal::Census census = internal::TakeCensus(state_->group);
  return {.queued = census.queued,
          .running = census.running,
          .accepted = census.accepted,
          .refused = state_->refused.load(std::memory_order_relaxed),
          .queue_wait = reading.waits};
}

}  // namespace baton
