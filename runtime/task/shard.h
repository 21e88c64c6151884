// One slot's part of a group: the members that were started on that slot, and
// the places that the group has lent it for them. See group.cc.
//
// A member that ends on another slot would take the shard's lock away from the
// spawner. So it may instead join a list on another cache line, which is
// *reaped* in batches. Until then it keeps its place.

#ifndef BATON_RUNTIME_TASK_SHARD_H_
#define BATON_RUNTIME_TASK_SHARD_H_

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <utility>

#include "baton/internal/list.h"
#include "baton/internal/lock.h"
#include "runtime/base/block_pool.h"
#include "runtime/task/task.h"
#include "runtime/wait/node.h"

namespace baton::internal {

struct Group;

// A power of two that gives each slot, present or future, a shard of its own.
inline uint32_t ShardsWanted() {
  static const uint32_t count = std::bit_ceil(static_cast<uint32_t>(
      std::clamp<int64_t>(sysconf(_SC_NPROCESSORS_CONF), 1, 1024)));
  return count;
}

// The most places in one loan, and the most members in one reaping.
inline constexpr uint32_t kBatch = 32;

// Members that have ended, and are still their parent's children. Not
// thread-safe.
class EndedList {
 public:
  uint32_t size() const { return size_; }

  // Ends the calling fiber, `task`, and releases its lock. Fails if the list is
  // full, or the task has children.
  bool End(Task* task) {
    if (size_ == kBatch || task->holds != 1) return false;
    EndFiber();
    task->holds = 0;
    task->role = Node::Role::kHidden;
    task->next_ended = std::exchange(newest_, task);
    ++size_;
    task->lock.unlock();
    return true;
  }

  // Frees them, and stops counting them. The caller has the lock of `parent`.
  void Reap(Node* parent) && {
    parent->unfinished.store(
        parent->unfinished.load(std::memory_order_relaxed) - size_,
        std::memory_order_relaxed);
    parent->holds -= size_;
    while (newest_ != nullptr) {
      PrefetchBlock(newest_->next_ended);
      Unlink(newest_, parent);
      std::exchange(newest_, newest_->next_ended)->Unref();
    }
  }

 private:
  Task* newest_ = nullptr;
  uint32_t size_ = 0;
};

struct Shard {
  ~Shard() {
    if (node != nullptr) ReleaseNode(node);
  }

  // These need the lock of `node`.
  uint32_t members() const {
    return node->unfinished.load(std::memory_order_relaxed);
  }
  void AddMembers(int count) const {
    node->unfinished.store(members() + count, std::memory_order_relaxed);
  }
  uint32_t spare() const { return places - members() - reserved; }
  void Reap();
  // Call before removing a member, which is the 1 here and in Reap. Clears
  // `crowded` if too few would remain.
  void ReapIfFew() {
    if (members() <= kBatch + 1 && crowded) Reap();
  }

  Group* group = nullptr;
  Node* node = nullptr;  // The group's child, and the members' parent.
  Links<Shard> links;    // Under the group's lock.

  // Under the lock of `node`. Each member and each reservation takes a place.
  alignas(64) uint32_t places = 0;
  uint32_t reserved = 0;
  uint64_t accepted = 0;  // Members so far.

  alignas(64) Lock ended_lock;
  EndedList ended;
  // It has more than kBatch members, counting unreaped ones. They cannot all
  // fit in `ended`, so the last will take the node's lock and can wake a
  // joiner. Written under both locks.
  bool crowded = false;

  // Under `ended_lock` too; see gate.h.
  uint32_t relays = 0;  // This shard's that have not started, on any slot.
  EndedList before_relay;
  std::atomic<uintptr_t> relay_kind{0};  // The newest's. Only a hint.
};

inline void Shard::Reap() {
  ended_lock.lock();
  EndedList reaped = std::exchange(ended, {});
  crowded = members() - reaped.size() > kBatch + 1;
  ended_lock.unlock();
  std::move(reaped).Reap(node);
}

}  // namespace baton::internal

#endif  // BATON_RUNTIME_TASK_SHARD_H_
