// Times the waits of an Executor's tasks or a Serve's handlers, and applies
// policy/overload.h to them.
//
// Each slot keeps its own figures and its own ExitRule, so work that stays on
// its slot shares nothing. The EntryRule needs the length of the whole queue,
// and so has one lock.

#ifndef BATON_RUNTIME_TASK_METER_H_
#define BATON_RUNTIME_TASK_METER_H_

#include <atomic>
#include <cstdint>

#include "absl/time/time.h"
#include "baton/internal/lock.h"
#include "baton/stats.h"
#include "runtime/policy/overload.h"
#include "runtime/task/task.h"

namespace baton::internal {

struct MeterReading {
  QueueWaitHistogram waits;
  uint64_t overloaded = 0;  // Starts at which Overloaded() was true.
};

// Any thread may call any method.
class QueueMeter {
 public:
  // A `target` that is zero or infinite is none. Without `guards_entry`,
  // Refuses is always false and NoteQueued need not be called.
  QueueMeter(absl::Duration target, bool guards_entry);
  ~QueueMeter();
  QueueMeter(const QueueMeter&) = delete;
  QueueMeter& operator=(const QueueMeter&) = delete;

  bool has_target() const { return target_ != 0; }

  // Makes room for the figures, if that has not been done. The Notes need it.
  void TurnOn();
  // Acquire: pairs with the release in TurnOn.
  bool on() const { return cells_.load(std::memory_order_acquire) != nullptr; }

  // Whether new work would wait too long.
  bool Refuses();
  // Sets the queue_time of a task that is about to be queued.
  void NoteQueued(Task* task);
  // Turns the calling fiber's queue_time into its wait, and judges that.
  void NoteStart(Task* task);

  // Adds the figures to `reading`.
  void AddTo(MeterReading& reading) const;

 private:
  struct Cell;

  const int64_t target_;
  const bool guards_entry_;
  std::atomic<Cell*> cells_{nullptr};

  alignas(64) Lock entry_lock_;
  EntryRule entry_rule_;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_TASK_METER_H_
