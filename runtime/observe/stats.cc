#include "runtime/observe/stats.h"

#include <algorithm>

#include "runtime/core/runtime.h"

namespace baton {
namespace internal {
namespace {

static_assert(QueueWaitHistogram::kBuckets == kQueueWaitBuckets);

// The kernel allows no more threads.
constexpr int kWorkerLimit = 1 << 22;

// Enough for stats, which read only records that are never freed.
class OwnMemory final : public Memory {
 public:
  uint64_t Load(uint64_t base, Field field) override {
    switch (field.size) {
      case 1:
        return LoadAs<uint8_t>(base + field.offset);
      case 4:
        return LoadAs<uint32_t>(base + field.offset);
      default:
        return LoadAs<uint64_t>(base + field.offset);
    }
  }

 private:
  // Acquire: pairs with the stores that publish a slot or a worker, and with
  // Counters::Add.
  template <class T>
  static T LoadAs(uint64_t address) {
    return __atomic_load_n(reinterpret_cast<const T*>(address),
                           __ATOMIC_ACQUIRE);
  }
};

class StatsReader {
 public:
  StatsReader(const Layout& layout, Memory& memory)
      : layout_(layout),
        memory_(memory),
        runtime_(reinterpret_cast<uint64_t>(layout.runtime_address)) {}

  Stats Read() {
    Stats stats;
    ReadTotals(stats);
    stats.slots = SlotCount(layout_.runtime.slot_count);
    if (stats.slots != 0) ReadGauges(stats);
    return stats;
  }

 private:
  uint32_t SlotCount(Field field) {
    return std::min<uint64_t>(memory_.Load(runtime_, field), kSlotLimit);
  }
  uint64_t SlotAt(uint32_t index) {
    return memory_.Load(runtime_, layout_.runtime.all_slots[index]);
  }

  // Sums a field of Counters over all slots, past and present.
  uint64_t Sum(Field field) {
    uint64_t sum =
        memory_.Load(runtime_ + layout_.runtime.shared_counters.offset, field);
    const uint32_t slots = SlotCount(layout_.runtime.slots_created);
    for (uint32_t i = 0; i < slots; ++i) {
      sum += memory_.Load(SlotAt(i) + layout_.slot.counters.offset, field);
    }
    return sum;
  }
  uint64_t Total(Counter counter) {
    return Sum(layout_.counters.values[static_cast<uint32_t>(counter)]);
  }

  void ReadTotals(Stats& stats) {
    // In this order, none of the three exceeds the next.
    stats.finished = Total(Counter::kFinished);
    stats.started = Total(Counter::kStarted);
    stats.spawned = Total(Counter::kSpawned);
    stats.handoffs = Total(Counter::kHandoffs);
    stats.steals = Total(Counter::kSteals);
    stats.slot_wakes = Total(Counter::kSlotWakes);
    stats.preemptions = Total(Counter::kPreemptions);
    stats.signals = Total(Counter::kSignals);
    stats.sentinel_retakes = Total(Counter::kSentinelRetakes);
    stats.retakes = Total(Counter::kRetakes);
    stats.watchdog_wakeups = Total(Counter::kWatchdogWakeups);
    stats.threads_created = Total(Counter::kThreadsCreated);
    stats.thread_limit_stalls = Total(Counter::kThreadLimitStalls);
    stats.rseq_pushes = Total(Counter::kRseqPushes);
    stats.spin_time = absl::Nanoseconds(Total(Counter::kSpinNanos));
    for (uint32_t i = 0; i < kQueueWaitBuckets; ++i) {
      stats.queue_wait.counts[i] = Sum(layout_.counters.queue_wait[i]);
    }
    stats.queue_wait.sum =
        absl::Nanoseconds(Sum(layout_.counters.queue_wait_nanos));
  }

  void ReadGauges(Stats& stats) {
    for (uint32_t i = 0; i < stats.slots; ++i) {
      const uint64_t word = memory_.Load(SlotAt(i), layout_.slot.word);
      if (StateOf(word) == SlotState::kIdle) ++stats.idle_slots;
    }
    stats.spinners = SlotCount(layout_.runtime.spinners);
    stats.unstarted = stats.spawned - std::min(stats.spawned, stats.started);
    ForEachWorker(layout_, memory_, [&](uint64_t worker) {
      switch (FiberState(memory_.Load(worker, layout_.worker.state))) {
        case FiberState::kNone:
          break;
        case FiberState::kRunning:
          ++stats.running;
          break;
        case FiberState::kRunnable:
        case FiberState::kPreempted:
          ++stats.runnable;
          break;
        case FiberState::kWaiting:
          ++stats.waiting;
          break;
        case FiberState::kBlocking:
          ++stats.blocked;
          break;
        case FiberState::kRetaken:
          ++(memory_.Load(worker, layout_.worker.pulse) == Pulse::kComputing
                 ? stats.computing
                 : stats.blocked);
          break;
      }
    });
    // A new thread can be carrying a fiber before its creator has counted it.
    stats.threads =
        std::max<uint64_t>(memory_.Load(runtime_, layout_.runtime.threads),
                           stats.running + stats.runnable + stats.waiting +
                               stats.blocked + stats.computing);
  }

  const Layout& layout_;
  Memory& memory_;
  const uint64_t runtime_;
};

}  // namespace

Stats ReadStats(const Layout& layout, Memory& memory) {
  return StatsReader(layout, memory).Read();
}

void ForEachWorker(const Layout& layout, Memory& memory,
                   absl::FunctionRef<void(uint64_t address)> visit) {
  uint64_t worker =
      memory.Load(reinterpret_cast<uint64_t>(layout.runtime_address),
                  layout.runtime.workers);
  // Brent's test for a cycle, which only a corrupt process has.
  uint64_t landmark = 0;
  for (int seen = 1; worker != 0 && worker != landmark && seen <= kWorkerLimit;
       ++seen) {
    visit(worker);
    if ((seen & (seen - 1)) == 0) landmark = worker;
    worker = memory.Load(worker, layout.worker.next_record);
  }
}

}  // namespace internal

Stats GetStats() {
  internal::OwnMemory memory;
  return internal::ReadStats(internal::baton_layout, memory);
}

}  // namespace baton
