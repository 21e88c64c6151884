#include "runtime/wait/node.h"

#include <algorithm>
#include <mutex>
#include <new>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "kernel_shim/clock.h"
#include "kernel_shim/permit.h"
#include "runtime/base/block_pool.h"
#include "runtime/wait/waiter.h"

namespace baton::internal {
namespace {

bool Passed(int64_t deadline) {
  return deadline != kNever && deadline <= kernel::Now();
}

using Nodes = absl::InlinedVector<Node*, 16>;

// Destructors cancel, and half a Cancel cannot be undone. So if there is no
// memory this waits for some.
void Grow(Nodes& nodes, size_t size) {
  constexpr int64_t kPause = 1'000'000;
  for (;; kernel::Permit().Wait(kernel::Now() + kPause)) {
    try {
      return nodes.reserve(size);
    } catch (const std::bad_alloc&) {
    }
  }
}

// Calls `visit` on `root`, and on the children of each node for which it
// returns true, with that node's lock held. Returns the nodes, with a reference
// to each.
template <class Visit>
Nodes Walk(Node* root, Visit visit) {
  root->refs.fetch_add(1, std::memory_order_relaxed);
  Nodes found = {root};
  for (size_t i = 0; i < found.size(); ++i) {
    Node* node = found[i];
    std::unique_lock guard(node->lock);
    // Each child has a hold.
    while (!node->children.empty() &&
           found.size() + node->holds > found.capacity()) {
      const size_t size = found.size() + node->holds;
      guard.unlock();
      Grow(found, size);
      guard.lock();
    }
    if (!visit(node)) continue;
    for (Node* child = node->children.front(); child != nullptr;
         child = node->children.After(child)) {
      child->refs.fetch_add(1, std::memory_order_relaxed);
      found.push_back(child);
    }
  }
  return found;
}

// Ends the waits on `node` with `outcome`. They are at the front of the list.
void EndWaits(Node* node, int outcome, WakeList& wake) {
  while (!node->watchers.empty() && node->watchers.front()->waiter != nullptr) {
    Waiter* waiter = node->watchers.PopFront()->waiter;
    if (waiter->Win(outcome)) wake.Add(waiter);
  }
}

}  // namespace

BATON_THREAD_LOCAL Node* current_node = nullptr;

int Interruption(const Node* node) {
  if (node == nullptr) return 0;
  // Acquire: what the canceller wrote before is visible.
  if (const int why = node->cancelled.load(std::memory_order_acquire)) {
    return why;
  }
  return Passed(node->deadline.load(std::memory_order_relaxed)) ? kWaitExpired
                                                                : 0;
}

void Cancel(Node* node) {
  CheckNotForked();
  Nodes reached;
  {
    WakeList wake;
    reached = Walk(node, [&](Node* visited) {
      if (visited->cancelled.load(std::memory_order_relaxed) == 0) {
        const bool expired =
            Passed(visited->deadline.load(std::memory_order_relaxed));
        const int8_t why = expired ? kWaitExpired : kWaitCancelled;
        visited->cancelled.store(why, std::memory_order_release);
        EndWaits(visited, why, wake);
      }
      return !visited->all_cancelled.load(std::memory_order_acquire);
    });
    // Before anyone wakes: fibers cancel their own children as they unwind.
    for (Node* one : reached) {
      one->all_cancelled.store(true, std::memory_order_release);
    }
  }
  for (Node* one : reached) {
    {
      const Locked locked(one->lock);
      while (Watcher* watcher = one->watchers.PopFront()) watcher->run(watcher);
    }
    one->Unref();
  }
}

void Link(Node* child, Node* parent) {
  child->parent = parent;
  child->cancelled.store(parent->cancelled.load(std::memory_order_relaxed),
                         std::memory_order_relaxed);
  child->deadline.store(
      std::min(child->own_deadline,
               parent->deadline.load(std::memory_order_relaxed)),
      std::memory_order_relaxed);
  parent->children.PushBack(child);
  ++parent->holds;
  if (parent->unclaimed == nullptr) parent->unclaimed = child;
}

void Unlink(Node* child, Node* parent) {
  if (parent->unclaimed == child) {
    parent->unclaimed = parent->children.After(child);
  }
  parent->children.Remove(child);
}

void ReleaseAndUnlock(Node* node, bool parent_locked) {
  while (--node->holds == 0) {
    Node* parent = std::exchange(node->parent, nullptr);
    node->lock.unlock();
    if (parent == nullptr) return node->Unref();
    if (!std::exchange(parent_locked, false)) parent->lock.lock();
    Unlink(node, parent);
    std::exchange(node, parent)->Unref();
  }
  if (parent_locked) node->parent->lock.unlock();
  node->lock.unlock();
}

void Uproot(Node* node) {
  node->lock.lock();
  Node* parent = std::exchange(node->parent, nullptr);
  const bool inherited =
      node->deadline.load(std::memory_order_relaxed) != node->own_deadline;
  node->lock.unlock();
  if (parent == nullptr) return;
  parent->lock.lock();
  Unlink(node, parent);
  ReleaseAndUnlock(parent);
  if (!inherited) return;

  const auto reached = Walk(node, [](Node* visited) {
    if (visited->holds == 0) return false;  // Its parent may be gone.
    const int64_t before = visited->deadline.load(std::memory_order_relaxed);
    int64_t after = visited->own_deadline;
    if (visited->parent != nullptr) {
      after = std::min(
          after, visited->parent->deadline.load(std::memory_order_relaxed));
    }
    // A fiber that may have seen itself expire stays expired.
    if (after == before || Passed(before)) return false;
    // Waits find out when their timers fire.
    visited->deadline.store(after, std::memory_order_relaxed);
    return true;
  });
  for (Node* one : reached) one->Unref();
}

bool ClaimForJoin(Job* child) {
  return child->priority == this_worker->priority && child->Claim();
}

Job* ClaimChild(Node* parent) {
  while (Node* child = parent->unclaimed) {
    parent->unclaimed = parent->children.After(child);
    if (!ClaimForJoin(child)) continue;
    PrefetchBlock(parent->unclaimed);
    return child;
  }
  return nullptr;
}

}  // namespace baton::internal
