// A task is a fiber from Spawn until its last reference is gone: a node of the
// tree, with a callable and a result. A group is a node with no code of its
// own, which counts its unfinished members; Scope, Executor and Serve are built
// on groups.
//
//   Group* group = NewGroup(CurrentNode(), deadline);
//   StartMember(group, MakeTask(fn), nullptr);
//   WaitForGroup(group, {.reason = WaitReason::kJoin, .cancellable = false});
//   ReleaseGroup(group);

#ifndef BATON_RUNTIME_TASK_TASK_H_
#define BATON_RUNTIME_TASK_TASK_H_

#include <cstdint>
#include <exception>

#include "baton/deadline.h"
#include "baton/fiber.h"
#include "baton/internal/task.h"
#include "baton/internal/wait.h"
#include "runtime/entry/scheduler.h"
#include "runtime/wait/node.h"

namespace baton::internal {

struct Task : Node {
  const TaskOps* ops = nullptr;
  void* storage = nullptr;  // Behind this struct if it fits, else on the heap.
  std::exception_ptr exception;
};

struct Group : Node {
  // Members beyond this many are held, and each that ends launches the oldest.
  uint32_t running_limit = UINT32_MAX;
  uint32_t reserved = 0;  // Places for members that are on their way.
  RunList held;           // These two under the lock.
};

// Puts a task in the tree, under `parent` if that is not null.
void Attach(Node* parent, Task* task, const FiberOptions* options);

// Destroys all of a finished task but its block. DropResult is for a task that
// nobody joins, and terminates the program if it ended with an exception.
void DestroyResult(Task* task);
void DropResult(Task* task);

// `parent` may be null. Cancel the group with Cancel(Node*).
Group* NewGroup(Node* parent, Deadline deadline);
void ReleaseGroup(Node* group);

// Ready while the group has no unfinished member; for a task, once it has
// ended.
Operation GroupIdle(Node* group);

// Waits for that, and meanwhile has the members run depth first. Returns what
// Wait does.
int WaitForGroup(Node* group, const WaitOptions& options);

// Makes `task` an unfinished member, and takes up a reserved place if there is
// one. It has no handle: an exception that escapes it terminates the program.
// It is finished only after its callable and FiberLocal values are destroyed.
// Unless this returns false, because the group holds it, the caller must launch
// or discard it.
bool AttachMember(Group* group, Task* task, const FiberOptions* options);

// Queues an attached task. It does not allocate, so a Poller or a Timer may
// call it.
void Launch(Task* task);

inline void StartMember(Group* group, Task* task, const FiberOptions* options) {
  if (AttachMember(group, task, options)) Launch(task);
}

// Destroys and finishes a task that was never launched, attached or not.
void Discard(Task* task);

// Whether the caller is a member of `group`, or descends from one, so that
// waiting for the group would never end.
bool RunsInside(Node* group);

// Has `hook` called once, as fiber code, when the calling fiber's callable has
// been destroyed. There is one hook a fiber, and it may set itself again.
// Returns false on a plain thread.
bool AtFiberExit(void (*hook)());

// Reports an exception that nobody will collect.
void ReportLost(const std::exception_ptr& exception, const char* where);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_TASK_TASK_H_
