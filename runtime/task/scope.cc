#include "baton/scope.h"

#include <exception>
#include <new>
#include <utility>

#include "runtime/task/group.h"
#include "runtime/task/task.h"

namespace baton {
namespace {

internal::Group* MakeGroup(const ScopeOptions& options) {
  if (!internal::IsPriority(options.priority)) {
    internal::Fatal("ScopeOptions::priority is not one of Priority's values");
  }
  if (options.max_concurrency < 0) {
    internal::Fatal("ScopeOptions::max_concurrency must not be negative");
  }
  const auto limit = static_cast<uint32_t>(options.max_concurrency);
  return internal::NewGroup(internal::CurrentNode(),
                            {.deadline = options.deadline,
                             .priority = internal::Resolve(
                                 options.priority, internal::CurrentPriority()),
                             .max_running = limit != 0 ? limit : UINT32_MAX});
}

void AwaitMembers(internal::Group* group) {
  if (internal::IsIdle(group)) return;
  if (internal::RunsInside(group)) {
    internal::Fatal("a fiber cannot join or destroy the Scope that it runs in");
  }
  internal::WaitForGroup(
      group, {.reason = internal::WaitReason::kJoin, .cancellable = false});
}

// Without its message if there is no memory for one.
absl::Status StatusOrCode(absl::StatusCode code, const char* message) {
  try {
    return absl::Status(code, message);
  } catch (const std::bad_alloc&) {
    return absl::Status(code, "");
  }
}

}  // namespace

Scope::Scope(Deadline deadline) : group_(MakeGroup({.deadline = deadline})) {}

Scope::Scope(const ScopeOptions& options) : group_(MakeGroup(options)) {}

Scope::~Scope() {
  if (!internal::IsIdle(group_)) {
    Cancel();
    AwaitMembers(group_);
  }
  if (exception_ != nullptr) {
    internal::ReportLost(exception_, "the destructor of a Scope");
  }
  internal::ReleaseGroup(group_);
}

absl::Status Scope::Join() {
  AwaitMembers(group_);
  {
    const internal::Locked locked(lock_);
    if (exception_ != nullptr) {
      std::rethrow_exception(std::exchange(exception_, nullptr));
    }
    if (!failure_.ok()) return failure_;
  }
  switch (internal::Interruption(group_)) {
    case internal::kWaitCancelled:
      return absl::CancelledError("the scope was cancelled");
    case internal::kWaitExpired:
      return absl::DeadlineExceededError("the scope's deadline has passed");
    default:
      return absl::OkStatus();
  }
}

void Scope::Cancel() { internal::Cancel(group_); }

void Scope::Start(internal::Task* task) {
  internal::ShardIfContended(group_);
  internal::StartMember(group_, task);
}

void Scope::Fail(absl::Status status, std::exception_ptr exception) {
  {
    const internal::Locked locked(lock_);
    if (!failure_.ok()) return;
    failure_ = std::move(status);
    exception_ = std::move(exception);
  }
  Cancel();
}

// As CaughtException, it lets pthread_exit go on.
void Scope::FailWithCurrentException() {
  if (std::exception_ptr exception = std::current_exception()) {
    return Fail(StatusOrCode(absl::StatusCode::kUnknown,
                             "a fiber of the scope threw an exception"),
                std::move(exception));
  }
  Fail(StatusOrCode(absl::StatusCode::kAborted, internal::kThreadExited),
       nullptr);
  throw;
}

}  // namespace baton
