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

  Group* group = nullptr;
  Node* node = nullptr;  // The group's child, and the members' parent.
  Links<Shard> links;    // Under the group's lock.

  // Under the lock of `node`. Each member and each reservation takes a place.
  alignas(64) uint32_t places = 0;
  uint32_t reserved = 0;
  uint64_t accepted = 0;  // Members so far.

  alignas(64) Lock ended_lock;
  uint32_t ended_count = 0;
  Task* ended = nullptr;
};

inline void Shard::Reap() {
  ended_lock.lock();
  Task* task = std::exchange(ended, nullptr);
  const int count = static_cast<int>(std::exchange(ended_count, 0));
  ended_lock.unlock();
  AddMembers(-count);
  node->holds -= count;
  while (task != nullptr) {
    Unlink(task, node);
    std::exchange(task, task->next_ended)->Unref();
  }
}

}  // namespace baton::internal

#endif  // BATON_RUNTIME_TASK_SHARD_H_
