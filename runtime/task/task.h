// A task is a fiber from Spawn until its last reference is gone: a node of the
// tree, with a callable and a result.

#ifndef BATON_RUNTIME_TASK_TASK_H_
#define BATON_RUNTIME_TASK_TASK_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>

#include "baton/fiber.h"
#include "baton/internal/task.h"
#include "baton/internal/timing.h"
#include "baton/internal/wait.h"
#include "kernel_shim/clock.h"
#include "runtime/base/run_probe.h"
#include "runtime/entry/scheduler.h"
#include "runtime/wait/node.h"

namespace baton::internal {

struct InheritedValue;
struct Shard;

// The bytes of a name that are kept.
inline constexpr size_t kNameLimit = 255;

inline constexpr char kThreadExited[] =
    "the fiber was ended by pthread_exit or pthread_cancel";

struct Task : Node {
  // `kind` is their address.
  const TaskOps& ops() const { return *reinterpret_cast<const TaskOps*>(kind); }
  // Behind this struct if it fits, else on the heap.
  void* storage();

  std::exception_ptr exception;
  InheritedValue* inherited = nullptr;  // Until it starts.
  union {                               // For a group's member:
    // The shard that it is in, if any. Until a relay starts, the one it serves.
    Shard* shard = nullptr;
    Task* next_ended;  // Once it is in an EndedList.
  };
};

// The calling fiber, whatever NoCancel hides; null on a plain thread.
inline Task* CurrentTask() {
  return this_worker != nullptr ? static_cast<Task*>(this_worker->job)
                                : nullptr;
}

// The class that the caller's children inherit.
inline Priority CurrentPriority() {
  return CurrentTask() != nullptr ? this_worker->priority : Priority::kNormal;
}

inline bool IsPriority(Priority priority) {
  return priority <= Priority::kBackground;
}

inline Priority Resolve(Priority priority, Priority inherited) {
  return priority == Priority::kInherit ? inherited : priority;
}

// Puts a task in the tree, under `parent` if that is not null. It gets the
// class `inherited` unless it has its own.
void Attach(Node* parent, Task* task, Priority inherited);

// The Questions that the program can ask.
inline constinit std::atomic<uint8_t> questions{0};

inline bool Asked(int any_of) {
  return (questions.load(std::memory_order_relaxed) & any_of) != 0;
}

// These two turn a task's queue_time into the time, and then into its wait.
[[gnu::cold]] void BeginTiming(Task* task);
[[gnu::cold]] void EndTiming(Task* task);

// For a fiber that is about to be held or queued.
inline void TimeIfAsked(Task* task) {
  if (Asked(kQueueWait) || RunIsTraced()) BeginTiming(task);
}

// Ends a fiber whose code has run, as Job::run does. It claims no sibling
// unless the thread `goes_on`.
using Ending = Job* (*)(Task*, bool goes_on);

// Runs and destroys the callable and the fiber's local values, keeps the result
// or exception, and calls `end`, even if pthread_exit unwinds the stack.
Job* RunFiber(Task* task, Ending end);

// Destroys all of a finished task but its block. DropResult is for a task that
// nobody joins, and terminates the program if it ended with an exception.
void DestroyResult(Task* task);
void DropResult(Task* task);

// Drops a handle's hold on a task or a group.
void ReleaseNode(Node* node);

// Ready while the node's `unfinished` is zero.
Operation WhenFinished(Node* node);

// Lowers that count. The caller has the node's lock.
inline void CountDown(Node* node, uint32_t by, WakeList& wake) {
  const uint32_t left = node->unfinished.load(std::memory_order_relaxed) - by;
  // Release: pairs with the acquire of a join that does not take the lock.
  node->unfinished.store(left, std::memory_order_release);
  if (left != 0) return;
  while (node->done.Claim(wake) != nullptr) {
  }
}

// Queues an attached task. It does not allocate, so a Poller or a Timer may
// call it.
inline void Launch(Task* task) { Submit(task); }

// Destroys a task that was never launched, and has no parent and no handle.
void Discard(Task* task);

// Has `hook` called once, as fiber code, when the calling fiber's callable has
// been destroyed. There is one hook a fiber, and it may set itself again.
// Returns false on a plain thread.
bool AtFiberExit(void (*hook)());

// Reports an exception that nobody will collect.
void ReportLost(const std::exception_ptr& exception,
                const char* where) noexcept;

}  // namespace baton::internal

#endif  // BATON_RUNTIME_TASK_TASK_H_
