#include "runtime/task/task.h"

#include <atomic>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <new>
#include <string>
#include <utility>

#include "runtime/base/block_pool.h"
#include "runtime/base/report.h"
#include "runtime/entry/scheduler.h"
#include "runtime/wait/waiter.h"

namespace baton::internal {
namespace {

constexpr size_t kNameLimit = 255;
constexpr size_t kInlineAlignment = alignof(std::max_align_t);
constexpr size_t kInlineOffset =
    (sizeof(Task) + kInlineAlignment - 1) / kInlineAlignment * kInlineAlignment;
static_assert(kInlineOffset + 40 <= kBlockSize);
static_assert(sizeof(Group) <= kBlockSize);

BATON_THREAD_LOCAL void (*fiber_exit_hook)() = nullptr;

uint64_t NextFiberId() {
  constexpr uint64_t kBatch = 64;
  static std::atomic<uint64_t> batches{0};
  static BATON_THREAD_LOCAL uint64_t last = 0;
  if (last % kBatch == 0) {
    last = batches.fetch_add(1, std::memory_order_relaxed) * kBatch;
  }
  return ++last;
}

void* InlineStorage(Task* task) {
  return reinterpret_cast<char*>(task) + kInlineOffset;
}

void FreeStorage(Task* task) {
  if (task->storage != InlineStorage(task)) {
    ::operator delete (task->storage, std::align_val_t{task->ops->alignment});
  }
}

// Lets the exception reach std::terminate, which says what it was.
void Escape(const std::exception_ptr& exception) noexcept {
  std::rethrow_exception(exception);
}

void RunFiberCode(Task* task) {
  current_node = task;
  try {
    task->ops->run(task->storage);
  } catch (...) {
    task->exception = std::current_exception();
  }
  while (fiber_exit_hook != nullptr) std::exchange(fiber_exit_hook, nullptr)();
  current_node = nullptr;
}

// Takes `node` off its own or its group's count of unfinished fibers.
void CountDown(Node* node, WakeList& wake) {
  const uint32_t left = node->unfinished.load(std::memory_order_relaxed) - 1;
  // Release: for a join that does not take the lock.
  node->unfinished.store(left, std::memory_order_release);
  if (left == 0) {
    while (node->done.Claim(wake) != nullptr) {
    }
  }
}

// Marks `task` finished and unlocks it. While its parent is joining, the thread
// that `ran` it should go on to a sibling, which keeps the tree of started
// fibers narrow; this then returns one, claimed.
Job* FinishAndUnlock(Task* task, bool ran) {
  WakeList wake;
  Job* sibling = nullptr;
  Node* parent = task->parent;
  const bool joining = ran && parent != nullptr &&
                       parent->joiners.load(std::memory_order_relaxed) != 0;
  const bool visit_parent = joining || task->is_member;
  if (visit_parent) parent->lock.lock();
  if (task->is_member) {
    // Before EndFiber, or Shutdown could find no fiber left in between.
    if (Runnable* next = static_cast<Group*>(parent)->held.Pop()) {
      Launch(static_cast<Task*>(next));
    }
  }
  const bool goes_on = ran && EndFiber();
  if (task->is_member) CountDown(parent, wake);
  if (joining && goes_on) {
    sibling = ClaimChild(parent);
    PrefetchBlock(parent->unclaimed);
  }
  CountDown(task, wake);
  ReleaseAndUnlock(task, visit_parent);
  return sibling;
}

Job* RunTask(Job* job) {
  auto* task = static_cast<Task*>(job);
  RunFiberCode(task);
  CheckNotForked();
  if (task->is_member) DropResult(task);

  AddHolds(1);
  task->lock.lock();
  if (task->detached && !task->is_member) {
    task->lock.unlock();
    AddHolds(-1);
    DropResult(task);
    AddHolds(1);
    task->lock.lock();
  }
  return FinishAndUnlock(task, /*ran=*/true);
}

void Describe(Task* task, const FiberOptions* options) {
  task->id = NextFiberId();
  task->holds = task->detached ? 1 : 2;
  task->unfinished.store(1, std::memory_order_relaxed);
  if (options == nullptr) return;
  task->own_deadline = DeadlineAccess::Nanos(options->deadline);
  task->deadline.store(task->own_deadline, std::memory_order_relaxed);
  if (!options->name.empty()) {
    const size_t size = std::min(options->name.size(), kNameLimit);
    char* name = new char[size + 1]();
    std::memcpy(name, options->name.data(), size);
    task->name = name;
  }
}

}  // namespace

std::pair<Task*, void*> AllocateTask(const TaskOps& ops) {
  CheckNotForked();
  std::unique_ptr<Task, void (*)(Task*)> task(::new (AllocateBlock()) Task,
                                              [](Task* t) { t->Unref(); });
  const bool fits = ops.alignment <= kInlineAlignment &&
                    ops.size <= kBlockSize - kInlineOffset;
  task->storage =
      fits ? InlineStorage(task.get())
           : ::operator new (ops.size, std::align_val_t{ops.alignment});
  task->ops = &ops;
  task->kind = reinterpret_cast<uintptr_t>(&ops);
  task->run = &RunTask;
  void* storage = task->storage;
  return {task.release(), storage};
}

void FreeTask(Task* task) {
  FreeStorage(task);
  task->Unref();
}

void DestroyResult(Task* task) {
  task->ops->destroy_result(task->storage);
  task->exception = nullptr;
  FreeStorage(task);
  delete[] std::exchange(task->name, nullptr);
}

void DropResult(Task* task) {
  if (task->exception != nullptr) {
    Report("an exception escaped a fiber that nobody joins", task->name);
    Escape(task->exception);
  }
  DestroyResult(task);
}

void Attach(Node* parent, Task* task, const FiberOptions* options) {
  Describe(task, options);
  if (parent == nullptr) return;
  const Locked locked(parent->lock);
  Link(task, parent);
}

bool AttachMember(Group* group, Task* task, const FiberOptions* options) {
  task->detached = true;
  task->is_member = true;
  Describe(task, options);
  const Locked locked(group->lock);
  Link(task, group);
  if (group->reserved != 0) --group->reserved;
  const uint32_t others = group->unfinished.load(std::memory_order_relaxed);
  group->unfinished.store(others + 1, std::memory_order_relaxed);
  if (others < group->running_limit) return true;
  group->held.Push(task);
  return false;
}

void Launch(Task* task) { Submit(task); }

void Discard(Task* task) {
  task->ops->destroy_callable(task->storage);
  DestroyResult(task);
  if (task->id == 0) return task->Unref();  // Never attached.
  const NoSignal no_signal;
  task->lock.lock();
  FinishAndUnlock(task, /*ran=*/false);
}

Group* NewGroup(Node* parent, Deadline deadline) {
  CheckNotForked();
  auto* group = ::new (AllocateBlock()) Group;
  group->is_group = true;
  group->holds = 1;
  group->own_deadline = DeadlineAccess::Nanos(deadline);
  group->deadline.store(group->own_deadline, std::memory_order_relaxed);
  if (parent != nullptr) {
    const Locked locked(parent->lock);
    Link(group, parent);
  }
  return group;
}

void ReleaseGroup(Node* group) {
  const NoSignal no_signal;
  group->lock.lock();
  ReleaseAndUnlock(group);
}

Operation GroupIdle(Node* group) {
  return {.lock = &group->lock,
          .queue = &group->done,
          .attempt =
              [](const Operation& operation, WakeList&) {
                return static_cast<Node*>(operation.source)
                           ->unfinished.load(std::memory_order_relaxed) == 0;
              },
          .source = group,
          .passive = true};
}

int WaitForGroup(Node* group, const WaitOptions& options) {
  group->joiners.fetch_add(1, std::memory_order_relaxed);
  const int result = WaitForChild(GroupIdle(group), options, [](void* source) {
    auto* node = static_cast<Node*>(source);
    const std::lock_guard guard(node->lock);
    return ClaimChild(node);
  });
  group->joiners.fetch_sub(1, std::memory_order_relaxed);
  return result;
}

bool RunsInside(Node* group) {
  const Worker* self = this_worker;
  if (self == nullptr || self->job == nullptr) return false;
  // Hand over hand, since Detach may cut the path at any time.
  const NoSignal no_signal;
  auto* node = static_cast<Node*>(self->job);
  node->lock.lock();
  while (node != group && node->parent != nullptr) {
    Node* parent = node->parent;
    parent->lock.lock();
    std::exchange(node, parent)->lock.unlock();
  }
  node->lock.unlock();
  return node == group;
}

bool AtFiberExit(void (*hook)()) {
  if (this_worker == nullptr || this_worker->job == nullptr) return false;
  fiber_exit_hook = hook;
  return true;
}

void ReportLost(const std::exception_ptr& exception, const char* where) {
  const std::string message =
      std::string(where) + " dropped an exception that nobody collected";
  try {
    std::rethrow_exception(exception);
  } catch (const std::exception& caught) {
    Report(message.c_str(), caught.what());
  } catch (...) {
    Report(message.c_str(), nullptr);
  }
}

}  // namespace baton::internal
