// The tree along which cancellation and deadlines travel. A node is a fiber or
// a group of fibers. Locks are taken child first, except that a group's comes
// before its shards' (task/group.cc). A walk of the tree holds one at a time.

#ifndef BATON_RUNTIME_WAIT_NODE_H_
#define BATON_RUNTIME_WAIT_NODE_H_

#include <atomic>
#include <cstdint>

#include "baton/deadline.h"
#include "baton/internal/list.h"
#include "baton/internal/lock.h"
#include "baton/internal/wait.h"
#include "runtime/base/runnable.h"

namespace baton::internal {

// Something to tell when a node is cancelled: a wait, or an OnCancel.
struct Watcher {
  Links<Watcher> links;
  Waiter* waiter = nullptr;  // Null for a callback.
  // For a callback. Called with the node's lock, which it may release for a
  // while, and after this watcher has been unlinked.
  void (*run)(Watcher*) = nullptr;
};

struct Node : Job {
  // What a dump shows. It puts a hidden node's children in that node's place.
  enum class Role : uint8_t { kFiber, kGroup, kHidden };

  Node* parent = nullptr;
  Links<Node> links;  // Under the parent's lock.

  // Zero, kWaitCancelled or kWaitExpired. Set once, under `lock`.
  std::atomic<int8_t> cancelled{0};
  std::atomic<bool> all_cancelled{false};  // So are its descendants.
  Role role = Role::kFiber;
  std::atomic<bool> detached{false};  // No handle refers to it.
  std::atomic<bool> joined{false};    // Join has been called.
  bool owns_name = false;             // Or else its group does.
  bool returned = false;    // Its callable did, and was not cut short.
  bool overloaded = false;  // For Overloaded.
  Lock lock;

  // A node stays in the tree while it has holds: one for its handle, one until
  // its fiber ends, and one for each child.
  uint32_t holds = 0;
  // For a fiber, 1 until it ends; for a group, see task/group.cc.
  std::atomic<uint32_t> unfinished{0};
  // Fibers in a join of this node's children, from when they wait until they
  // run again.
  std::atomic<uint32_t> joiners{0};

  // Close to the lock, since each child that comes or goes touches them all.
  List<Node> children;        // Oldest first.
  Node* unclaimed = nullptr;  // No child before this one is worth claiming.

  std::atomic<int64_t> deadline{kNever};  // The earlier of the next one and the
  int64_t own_deadline = kNever;          // parent's.

  List<Watcher> watchers;
  WaitQueue done;  // Waiting for `unfinished` to be zero.
};

// The node whose cancellation applies to the caller, or null.
extern BATON_THREAD_LOCAL Node* current_node;
inline Node* CurrentNode() { return current_node; }
inline Node* ExchangeCurrentNode(Node* node) {
  Node* previous = current_node;
  current_node = node;
  return previous;
}

// Zero, kWaitCancelled or kWaitExpired. `node` may be null.
int Interruption(const Node* node);

// Cancels `node` and its descendants, in time linear in their number, and runs
// their OnCancel callbacks.
void Cancel(Node* node);

// Everything below needs preemption held off.

// Links a new node under `parent`, whose lock the caller has, and passes down
// its cancellation and deadline.
void Link(Node* child, Node* parent);

// Takes `child` off the list of `parent`, whose lock the caller has. The hold
// that it had on `parent` passes to the caller.
void Unlink(Node* child, Node* parent);

// Drops a hold on `node`, and unlocks it. With the last hold it leaves the tree
// and loses the tree's reference. If the caller has its parent's lock too, that
// is released as well.
void ReleaseAndUnlock(Node* node, bool parent_locked = false);

// Makes `node`, on which the caller has a hold, a root.
void Uproot(Node* node);

// Claims `child`, to run next on the calling worker's slot, if it is still
// queued and of that worker's class. Any other must wait its turn.
bool ClaimForJoin(Job* child);

// Claims the oldest such child, or returns null. The caller has the lock of
// `parent`.
Job* ClaimChild(Node* parent);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_WAIT_NODE_H_
