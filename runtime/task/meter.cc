#include "runtime/task/meter.h"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <span>

#include "baton/internal/wait.h"
#include "kernel_shim/clock.h"
#include "runtime/entry/scheduler.h"
#include "runtime/task/shard.h"

namespace baton::internal {
namespace {

int64_t TargetNanos(absl::Duration target) {
  if (target <= absl::ZeroDuration() || target == absl::InfiniteDuration())
    return 0;
  return std::clamp<int64_t>(absl::ToInt64Nanoseconds(target), 1,
                             kLongestTarget);
}

}  // namespace

struct alignas(64) QueueMeter::Cell {
  Lock lock;
  ExitRule rule;
  uint64_t overloaded = 0;
  absl::Duration sum;
  std::array<uint64_t, QueueWaitHistogram::kBuckets> counts = {};
};

QueueMeter::QueueMeter(absl::Duration target, bool guards_entry)
    : target_(TargetNanos(target)),
      guards_entry_(guards_entry && has_target()),
      entry_rule_(target_) {}

QueueMeter::~QueueMeter() { delete[] cells_.load(std::memory_order_relaxed); }

void QueueMeter::TurnOn() {
  if (on()) return;
  auto cells = std::make_unique<Cell[]>(ShardsWanted());
  for (Cell& cell : std::span(cells.get(), ShardsWanted())) {
    cell.rule = ExitRule(target_);
  }
  if (Cell* none = nullptr; cells_.compare_exchange_strong(none, cells.get())) {
    static_cast<void>(cells.release());
  }
}

// The clock is read under the locks, so that the rules see it go forward.

bool QueueMeter::Refuses() {
  if (!guards_entry_) return false;
  const Locked locked(entry_lock_);
  return entry_rule_.Refuses(kernel::Now());
}

void QueueMeter::NoteQueued(Task* task) {
  if (!guards_entry_) {
    task->queue_time = kernel::Now();
    return;
  }
  const Locked locked(entry_lock_);
  task->queue_time = kernel::Now();
  entry_rule_.NoteQueued(task->queue_time);
}

void QueueMeter::NoteStart(Task* task) {
  if (guards_entry_) {
    const Locked locked(entry_lock_);
    entry_rule_.NoteStarted(kernel::Now());
  }
  Cell& cell = cells_.load(
      std::memory_order_acquire)[CurrentSlotIndex() & (ShardsWanted() - 1)];
  const Locked locked(cell.lock);
  const int64_t now = kernel::Now();
  task->overloaded = has_target() && cell.rule.Refuses(task->queue_time, now);
  task->queue_time = now - task->queue_time;
  cell.overloaded += task->overloaded ? 1 : 0;
  cell.sum += absl::Nanoseconds(task->queue_time);
  ++cell.counts[std::min<size_t>(std::bit_width<uint64_t>(task->queue_time),
                                 cell.counts.size() - 1)];
}

void QueueMeter::AddTo(MeterReading& reading) const {
  Cell* const cells = cells_.load(std::memory_order_acquire);
  if (cells == nullptr) return;
  for (Cell& cell : std::span(cells, ShardsWanted())) {
    const Locked locked(cell.lock);
    reading.overloaded += cell.overloaded;
    reading.waits.sum += cell.sum;
    for (size_t i = 0; i < cell.counts.size(); ++i) {
      reading.waits.counts[i] += cell.counts[i];
    }
  }
}

}  // namespace baton::internal
