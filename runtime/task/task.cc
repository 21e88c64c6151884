#include "runtime/task/task.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <new>
#include <string>
#include <utility>

#include "runtime/base/block_pool.h"
#include "runtime/base/report.h"
#include "runtime/entry/scheduler.h"

namespace baton::internal {
namespace {

constexpr size_t kNameLimit = 255;
constexpr size_t kInlineAlignment = alignof(std::max_align_t);
constexpr size_t kInlineOffset =
    (sizeof(Task) + kInlineAlignment - 1) / kInlineAlignment * kInlineAlignment;
static_assert(kInlineOffset + 40 <= kBlockSize);

BATON_THREAD_LOCAL void (*fiber_exit_hook)() = nullptr;

// A thread takes ids in batches that double, so that they stay short in a small
// program and a busy thread all but never writes the shared counter.
uint64_t NextFiberId() {
  constexpr uint64_t kFirstBatch = 64;
  static std::atomic<uint64_t> taken{0};
  static BATON_THREAD_LOCAL struct { uint64_t last, end, used; } ids = {};
  if (ids.last == ids.end) {
    const uint64_t batch = std::max(ids.used, kFirstBatch);
    ids.last = taken.fetch_add(batch, std::memory_order_relaxed);
    ids.end = ids.last + batch;
    ids.used += batch;
  }
  return ++ids.last;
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

Job* RunTask(Job* job) {
  auto* task = static_cast<Task*>(job);
  RunFiberCode(task);

  AddHolds(1);
  task->lock.lock();
  if (task->detached) {
    task->lock.unlock();
    AddHolds(-1);
    DropResult(task);
    AddHolds(1);
    task->lock.lock();
  }
  WakeList wake;
  // While the parent is joining, this thread goes on to a sibling, which keeps
  // the tree of started fibers narrow.
  Node* parent = task->parent;
  const bool joining =
      parent != nullptr && parent->joiners.load(std::memory_order_relaxed) != 0;
  if (joining) parent->lock.lock();
  Job* sibling = EndFiber() && joining ? ClaimChild(parent) : nullptr;
  CountDown(task, 1, wake);
  ReleaseAndUnlock(task, joining);
  return sibling;
}

void Describe(Task* task, const FiberOptions& options) {
  task->own_deadline = DeadlineAccess::Nanos(options.deadline);
  task->deadline.store(task->own_deadline, std::memory_order_relaxed);
  if (options.name.empty()) return;
  const size_t size = std::min(options.name.size(), kNameLimit);
  char* name = new char[size + 1]();
  std::memcpy(name, options.name.data(), size);
  task->name = name;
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

void RunFiberCode(Task* task) {
  current_node = task;
  try {
    task->ops->run(task->storage);
  } catch (...) {
    task->exception = std::current_exception();
  }
  while (fiber_exit_hook != nullptr) std::exchange(fiber_exit_hook, nullptr)();
  current_node = nullptr;
  CheckNotForked();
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
  task->id = NextFiberId();
  task->holds = task->detached ? 1 : 2;
  task->unfinished.store(1, std::memory_order_relaxed);
  if (options != nullptr) Describe(task, *options);
  if (parent == nullptr) return;
  const Locked locked(parent->lock);
  Link(task, parent);
}

void Launch(Task* task) { Submit(task); }

void Discard(Task* task) {
  task->ops->destroy_callable(task->storage);
  DestroyResult(task);
  task->Unref();
}

void ReleaseNode(Node* node) {
  const NoSignal no_signal;
  node->lock.lock();
  ReleaseAndUnlock(node);
}

Operation WhenFinished(Node* node) {
  return {.lock = &node->lock,
          .queue = &node->done,
          .attempt =
              [](const Operation& operation, WakeList&) {
                return static_cast<Node*>(operation.source)
                           ->unfinished.load(std::memory_order_relaxed) == 0;
              },
          .source = node,
          .passive = true};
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
