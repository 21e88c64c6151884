#include "runtime/task/task.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <new>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "baton/overload.h"
#include "runtime/base/block_pool.h"
#include "runtime/base/probes.h"
#include "runtime/base/report.h"
#include "runtime/entry/scheduler.h"
#include "runtime/task/inherited.h"

namespace baton {
namespace internal {
namespace {

constexpr size_t kInlineAlignment = alignof(std::max_align_t);
constexpr size_t kInlineOffset =
    (sizeof(Task) + kInlineAlignment - 1) / kInlineAlignment * kInlineAlignment;
static_assert(kInlineOffset + 40 <= kBlockSize);

class Frame;

BATON_THREAD_LOCAL Frame* this_frame = nullptr;
BATON_THREAD_LOCAL void (*fiber_exit_hook)() = nullptr;

// Makes the calling thread a fiber's, for as long as the fiber's code runs.
class Frame {
 public:
  explicit Frame(Task* task) : task_(task), first_name_(task->name) {
    this_frame = this;
    current_node = task;
    inherited_values = std::exchange(task->inherited, nullptr);
  }
  // Values' destructors may use other values, and make new ones.
  ~Frame() {
    do {
      while (fiber_exit_hook != nullptr) std::exchange(fiber_exit_hook, {})();
    } while (DestroyInheritedValue());
    current_node = nullptr;
    this_frame = nullptr;
    task_->name = first_name_;
    CheckNotForked();
  }
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;

  void Rename(std::string_view name) {
    name_[name.copy(name_.data(), kNameLimit)] = '\0';
    task_->name = name.empty() ? nullptr : name_.data();
    BATON_PROBE(name, task_->id, task_->name);
  }

 private:
  Task* const task_;
  const char* const first_name_;
  std::array<char, kNameLimit + 1> name_;
};

void RunFiberCode(Task* task) {
  const Frame frame(task);
  const auto run = [task] {
    task->ops().run(task->storage());
    task->returned = true;
  };
  if (task->detached.load(std::memory_order_relaxed)) {
    // With no handler on the stack, an exception terminates the program before
    // anything is unwound, and the core shows where it was thrown.
    run();
  } else {
    try {
      run();
    } catch (...) {
      task->exception = CaughtException();
    }
  }
  // A pthread_cancel that is still pending was not meant for the next fiber.
  pthread_testcancel();
}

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

bool FitsInline(const TaskOps& ops) {
  return ops.alignment <= kInlineAlignment &&
         ops.size <= kBlockSize - kInlineOffset;
}

// Holds the storage, or if that does not fit, its address.
void** InlineStorage(Task* task) {
  return reinterpret_cast<void**>(reinterpret_cast<char*>(task) +
                                  kInlineOffset);
}

// Lets the exception reach std::terminate, which says what it was.
void Escape(const std::exception_ptr& exception) noexcept {
  std::rethrow_exception(exception);
}

Job* EndTask(Task* task, bool goes_on) {
  AddHolds(1);
  task->lock.lock();
  if (task->detached.load(std::memory_order_relaxed)) {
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
  Job* sibling =
      EndFiber() && goes_on && joining ? ClaimChild(parent) : nullptr;
  CountDown(task, 1, wake);
  ReleaseAndUnlock(task, joining);
  return sibling;
}

Job* RunTask(Job* job) {
  auto* task = static_cast<Task*>(job);
  if (task->queue_time != 0) EndTiming(task);
  return RunFiber(task, &EndTask);
}

void Describe(Task* task, const FiberOptions& options) {
  if (!IsPriority(options.priority)) {
    Fatal("FiberOptions::priority is not one of Priority's values");
  }
  task->priority = options.priority;
  task->own_deadline = DeadlineAccess::Nanos(options.deadline);
  task->deadline.store(task->own_deadline, std::memory_order_relaxed);
  if (options.name.empty()) return;
  const size_t size = std::min(options.name.size(), kNameLimit);
  char* name = new char[size + 1]();
  options.name.copy(name, size);
  task->name = name;
  task->owns_name = true;
}

// Frees what AllocateTask took, but for the block.
void FreeParts(Task* task) {
  if (!FitsInline(task->ops())) {
    ::operator delete (task->storage(),
                       std::align_val_t{task->ops().alignment});
  }
  const char* name = std::exchange(task->name, nullptr);
  if (task->owns_name) delete[] name;
  while (task->inherited != nullptr) {
    delete std::exchange(task->inherited, task->inherited->next);
  }
}

}  // namespace

void* Task::storage() {
  return FitsInline(ops()) ? InlineStorage(this) : *InlineStorage(this);
}

std::pair<Task*, void*> AllocateTask(const TaskOps& ops,
                                     const FiberOptions* options) {
  CheckNotForked();
  std::unique_ptr<Task, void (*)(Task*)> task(::new (AllocateBlock()) Task,
                                              &FreeTask);
  task->kind = reinterpret_cast<uintptr_t>(&ops);
  task->run = &RunTask;
  task->priority = Priority::kInherit;
  if (!FitsInline(ops)) {
    void*& storage = *InlineStorage(task.get()) = nullptr;
    storage = ::operator new (ops.size, std::align_val_t{ops.alignment});
  }
  if (options != nullptr) Describe(task.get(), *options);
  CopyInheritedValues(task->inherited);
  void* storage = task->storage();
  return {task.release(), storage};
}

void FreeTask(Task* task) {
  FreeParts(task);
  task->Unref();
}

[[gnu::noinline]] void BeginTiming(Task* task) {
  if (task->queue_time == 0) task->queue_time = kernel::Now();
}

[[gnu::noinline]] void EndTiming(Task* task) {
  task->queue_time = kernel::Now() - task->queue_time;
}

Job* RunFiber(Task* task, Ending end) {
  absl::Cleanup if_thread_exits = [&] { end(task, /*goes_on=*/false); };
  RunFiberCode(task);
  std::move(if_thread_exits).Cancel();
  return end(task, /*goes_on=*/true);
}

void DestroyResult(Task* task) {
  task->ops().destroy_result(task->storage());
  task->exception = nullptr;
  FreeParts(task);
}

void DropResult(Task* task) {
  if (task->exception != nullptr) {
    Report("an exception escaped a fiber that nobody joins", task->name);
    Escape(task->exception);
  }
  DestroyResult(task);
}

void Attach(Node* parent, Task* task, Priority inherited) {
  task->id = NextFiberId();
  task->holds = task->detached.load(std::memory_order_relaxed) ? 1 : 2;
  task->unfinished.store(1, std::memory_order_relaxed);
  task->priority = Resolve(task->priority, inherited);
  if (parent == nullptr) return;
  const Locked locked(parent->lock);
  Link(task, parent);
}

void Discard(Task* task) {
  task->ops().destroy_callable(task->storage());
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
  if (CurrentTask() == nullptr) return false;
  fiber_exit_hook = hook;
  return true;
}

void ReportLost(const std::exception_ptr& exception,
                const char* where) noexcept {
  std::array<char, 128> message;  // Not on the heap, which may be what failed.
  std::snprintf(message.data(), message.size(),
                "%s dropped an exception that nobody collected", where);
  try {
    std::rethrow_exception(exception);
  } catch (const std::exception& caught) {
    Report(message.data(), caught.what());
  } catch (...) {
    Report(message.data(), nullptr);
  }
}

bool Ask(Question question) noexcept {
  questions.fetch_or(question, std::memory_order_relaxed);
  return true;
}

absl::Duration OwnQueueWait() {
  const Task* self = CurrentTask();
  return absl::Nanoseconds(self != nullptr ? self->queue_time : 0);
}

bool StartedOverloaded() {
  const Task* self = CurrentTask();
  return self != nullptr && self->overloaded;
}

}  // namespace internal

void SetFiberName(std::string_view name) {
  internal::Frame* frame = internal::this_frame;
  if (frame != nullptr) frame->Rename(name);
}

}  // namespace baton
