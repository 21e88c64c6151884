#include "baton/fiber.h"

#include <atomic>
#include <system_error>

#include "runtime/base/block_pool.h"
#include "runtime/entry/scheduler.h"
#include "runtime/task/task.h"
#include "runtime/wait/waiter.h"

namespace baton::internal {
namespace {

void AwaitEnd(Task* task) {
  if (task->unfinished.load(std::memory_order_acquire) == 0) return;
  if (CurrentTask() == task) {
    Fatal("a fiber cannot join itself, or destroy its own handle");
  }
  // While we join, our children run one after another on the same thread.
  Node* self = CurrentNode();
  if (self != nullptr) self->joiners.fetch_add(1, std::memory_order_relaxed);
  WaitForChild(WhenFinished(task),
               {.reason = WaitReason::kJoin, .cancellable = false},
               [](void* source) -> Job* {
                 Job* child = static_cast<Node*>(source);
                 return ClaimForJoin(child) ? child : nullptr;
               });
  if (self != nullptr) self->joiners.fetch_sub(1, std::memory_order_relaxed);
}

}  // namespace

Task* StartFiber(Task* task) {
  TimeIfAsked(task);
  Attach(CurrentNode(), task, CurrentPriority());
  Submit(task);
  return task;
}

void* JoinFiber(Task* task) {
  if (task == nullptr) {
    Fatal("Join on a Fiber that was already joined, detached or moved from");
  }
  if (task->joined.exchange(true, std::memory_order_relaxed)) {
    Fatal("Join on a Fiber that another thread is already joining");
  }
  PrefetchBlock(task);
  AwaitEnd(task);
  if (task->exception != nullptr) std::rethrow_exception(task->exception);
  if (!task->returned) {
    throw std::system_error(std::make_error_code(std::errc::operation_canceled),
                            kThreadExited);
  }
  return task->storage();
}

void ReleaseFiber(Task* task) {
  DestroyResult(task);
  ReleaseNode(task);
}

void CancelFiber(Task* task) {
  if (task != nullptr) Cancel(task);
}

void DetachFiber(Task* task) {
  if (task == nullptr) {
    Fatal("Detach on a Fiber that was already joined, detached or moved from");
  }
  const NoSignal no_signal;
  Uproot(task);
  task->lock.lock();
  task->detached.store(true, std::memory_order_relaxed);
  if (task->unfinished.load(std::memory_order_relaxed) == 0) {
    task->lock.unlock();
    DropResult(task);
    task->lock.lock();
  }
  ReleaseAndUnlock(task);
}

void AbandonFiber(Task* task) noexcept {
  Cancel(task);
  AwaitEnd(task);
  if (task->exception != nullptr) {
    ReportLost(task->exception, "the destructor of a Fiber");
  }
  ReleaseFiber(task);
}

Case FiberDone(Task* task) {
  return task != nullptr ? CaseAccess::Make(WhenFinished(task)) : Case();
}

bool SleepUntil(Deadline deadline) {
  return Wait(std::span<const Case>(), {.reason = WaitReason::kSleep,
                                        .deadline = deadline}) == kWaitTimedOut;
}

}  // namespace baton::internal
