#include "runtime/core/run_queues.h"

#include <algorithm>

#include "runtime/base/block_pool.h"

namespace baton::internal {

using kernel::PushResult;

bool JobQueue::PushOwn(Runnable* item) {
  PushResult result = ring_.Push(item);
  if (result == PushResult::kFull) {
    Spill();
    result = ring_.Push(item);
  }
  if (result == PushResult::kDone) return ring_.bound();
  inbox_.Push(item);
  return false;
}

bool JobQueue::PushBehind(Runnable* item) {
  if (inbox_.empty() && ring_.Push(item) == PushResult::kDone) {
    return ring_.bound();
  }
  inbox_.Push(item);
  return false;
}

Runnable* JobQueue::Pop() {
  Runnable* item = ring_.Pop();
  if (item == nullptr && (item = inbox_.Pop()) != nullptr) Refill();
  PrefetchBlock(ring_.Peek());
  return item;
}

void JobQueue::Refill() {
  inbox_.Drain(RunRing::kHalf, [&](Runnable* item) {
    return ring_.Push(item) == PushResult::kDone;
  });
}

std::span<Runnable*> JobQueue::Steal(Loot& loot) {
  size_t count = ring_.TakeHalf(loot.data());
  if (count == 0) {
    inbox_.Drain(std::min((inbox_.size() + 1) / 2, std::ssize(loot)),
                 [&](Runnable* item) {
                   loot[count++] = item;
                   return true;
                 });
  }
  return {loot.data(), count};
}

// It drops stale entries too: a fiber that spawns and joins without a pause
// would otherwise pile them up for a whole time slice, however long.
[[gnu::noinline]] void JobQueue::Spill() {
  RunList stale;
  inbox_.Drain(int64_t{2} * RunRing::kHalf, [&](Runnable* item) {
    if (!IsStale(item)) return false;
    stale.Push(item);
    return true;
  });
  Loot items;
  RunList live;
  int64_t count = 0;
  for (Runnable* item : std::span(items.data(), ring_.TakeHalf(items.data()))) {
    if (IsStale(item)) {
      stale.Push(item);
    } else {
      live.Push(item);
      ++count;
    }
  }
  inbox_.PushBatch(live, count);
  while (Runnable* item = stale.Pop()) static_cast<Job*>(item)->Unref();
}

}  // namespace baton::internal
