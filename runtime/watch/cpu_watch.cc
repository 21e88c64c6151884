#include "runtime/watch/cpu_watch.h"

#include <unistd.h>

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "kernel_shim/files.h"
#include "kernel_shim/limits.h"
#include "kernel_shim/proc.h"
#include "kernel_shim/rseq.h"
#include "kernel_shim/standing.h"
#include "kernel_shim/topology.h"
#include "runtime/core/hold.h"
#include "runtime/core/placement.h"
#include "runtime/core/poller.h"
#include "runtime/core/runtime.h"
#include "runtime/core/slot_table.h"
#include "runtime/core/thread_pool.h"
#include "runtime/policy/params.h"
#include "runtime/policy/takeover.h"
#include "runtime/watch/watchdog.h"

namespace baton::internal {
namespace {

using kernel::CpuSet;

std::unique_ptr<SlotTable> MakeTable(const CpuSet& mask, int slots) {
  std::vector<Cpu> cpus;
  for (int number = 0; number < CpuSet::kMaxCpus; ++number) {
    if (!mask.Has(number)) continue;
    const kernel::CpuPlace place = kernel::PlaceOfCpu(number);
    cpus.push_back({place.node, place.cache, place.core, number});
  }
  auto table = std::make_unique<SlotTable>();
  table->cpus = mask;
  table->seats = SeatSlots(cpus, slots, getpid());
  return table;
}

// Readies a slot that no thread is using.
void Reset(Slot& slot, const Config& config, int cpu) {
  // A holder that roams could seldom push to a ring that is bound to one CPU.
  const bool bind = config.pinning != Pinning::kOff && kernel::RseqAvailable();
  slot.queues.normal.jobs.ring().Bind(bind ? cpu : JobQueue::RunRing::kUnbound);
  slot.backlog.Reset(config.slice);
  slot.wary_until.store(0);
  Hold::Reset(slot, config.slice);
  runtime.available.Add(slot.index);
}

// As by `taskset -a`, or an update of the cpuset before Linux 6.2. Those reach
// all threads, so the slot's last holder speaks for the rest.
bool PinWasUndone(const Slot* slot) {
  Worker* worker = slot->holder.load(std::memory_order_acquire);
  if (worker == nullptr) return false;
  const Guard guard(worker->thread_lock);
  const int cpu = CpuOf(worker->placement.load(std::memory_order_relaxed));
  return cpu >= 0 && worker->thread_id() != 0 &&
         CpuSet::Of(worker->thread_id()) != CpuSet::Only(cpu);
}

bool IsAWorkersSlice(int64_t slice) {
  for (int64_t longer = kLongKernelSlice; longer >= KernelSliceAfter(0);
       longer /= 4) {
    if (slice == longer) return true;
  }
  return slice == kShortKernelSlice;
}

}  // namespace

int CpuWatch::Start(const Config& config) {
  *this = {};
  config_ = config;
  return Apply();
}

bool CpuWatch::Review(int64_t now) {
  const CpuSet cpus = CpuSet::Of(0);
  std::optional<double> quota = kernel::CpuQuota();
  // A process that is out of file descriptors cannot read its quota.
  if (!quota && config_.quota && !kernel::KernelFile("/proc").is_open()) {
    quota = config_.quota;
  }
  if (cpus != config_.cpus || quota != config_.quota || !applied_) {
    config_.cpus = cpus;
    config_.quota = quota;
    FitToCpus(config_);
    applied_ = false;  // In case it throws.
    applied_ = Apply() == 0;
  }
  if (config_.pinning != Pinning::kOff && cpus.Count() > 1) {
    if (std::ranges::any_of(runtime.slots(), PinWasUndone)) {
      OutdatePlacements();
      PlaceSlots();
    }
    if (config_.pinning == Pinning::kAuto) ReviewLoad(now);
  }
  return FreeInheritors(now);
}

// Slots that cannot have a watchdog stay retired. Nobody sends work to a slot
// beyond the count, or to one that is not in the table.
int CpuWatch::Apply() {
  std::unique_ptr<SlotTable> table = MakeTable(config_.cpus, config_.slots);
  crowded_.reserve(config_.slots);
  const int in_use = WatchdogCount();
  for (int i = in_use; i < config_.slots; ++i) {
    if (i == runtime.slots_created.load()) {
      runtime.all_slots[i] = new Slot(i);
      runtime.slots_created.store(i + 1, std::memory_order_release);
    }
    Reset(*runtime.all_slots[i], config_, table->seats[i].cpu);
  }
  // The first watchdogs need a table to read.
  if (in_use == 0) PublishTable(std::move(table));
  const int error = StartWatchdogs(config_.slots);
  if (in_use == 0 && error != 0) return error;
  const int count = std::min(config_.slots, WatchdogCount());
  if (in_use != 0) {
    PublishTable(error == 0 ? std::move(table)
                            : MakeTable(config_.cpus, count));
  }
  OutdatePlacements();
  for (int i = 0; i < count; ++i) {
    runtime.all_slots[i]->queues.normal.jobs.ring().Rebind(
        CurrentTable().seats[i].cpu);
  }
  crowded_.assign(count, false);
  PlaceSlots();
  runtime.may_spin.store(config_.may_spin, std::memory_order_relaxed);
  runtime.slot_count.store(count, std::memory_order_release);
  for (Slot* slot : runtime.slots()) slot->retired.store(slot->index >= count);
  if (Poller* installed = poller.load()) installed->Spread(count);
  // A socket that could not move needs its slot's watchdog still.
  for (const Slot* stuck : runtime.slots().subspan(count)) {
    if (stuck->sockets.load() == 0) continue;
    for (int i = WatchdogCount(); i <= stuck->index; ++i) {
      Reset(*runtime.all_slots[i], config_, 0);
    }
    if (const int failure = StartWatchdogs(stuck->index + 1)) return failure;
  }
  return error;
}

void CpuWatch::PlaceSlots() {
  const bool pin = config_.pinning != Pinning::kOff && config_.cpus.Count() > 1;
  for (Slot* slot : runtime.slots()) {
    const size_t i = slot->index;
    const bool pinned = pin && i < crowded_.size() && !crowded_[i];
    slot->placement.store(
        PlacementOn(pinned ? CurrentTable().seats[i].cpu : -1),
        std::memory_order_relaxed);
  }
}

void CpuWatch::ReviewLoad(int64_t now) {
  const auto window = static_cast<double>(now - window_start_);
  if (window < kReviewPeriod) return;
  window_start_ = now;
  const std::vector<int64_t> before =
      std::exchange(busy_times_, kernel::CpuBusyTimes());
  const int64_t own = std::exchange(process_time_, kernel::ProcessCpuTime());
  if (before.size() != busy_times_.size()) return;

  const auto busy = [&](int cpu) {
    return cpu < std::ssize(before) && config_.cpus.Has(cpu)
               ? static_cast<double>(busy_times_[cpu] - before[cpu]) / window
               : 0;
  };
  double foreign = static_cast<double>(own - process_time_) / window;
  for (int cpu = 0; cpu < std::ssize(before); ++cpu) foreign += busy(cpu);
  for (size_t i = 0; i < crowded_.size(); ++i) {
    crowded_[i] =
        IsCrowded(crowded_[i], foreign, busy(CurrentTable().seats[i].cpu));
  }
  PlaceSlots();
}

// A thread that a fiber starts inherits the worker's pin, kernel slice and
// name. Either of the last two tells it from a thread that the program pinned
// on purpose. It loses them all, and so is left alone from then on.
bool CpuWatch::FreeInheritors(int64_t now) {
  if (now < next_scan_) return false;
  const int workers = runtime.threads.load(std::memory_order_relaxed);
  // Besides those there are the spawner and the main thread.
  if (kernel::ThreadCount() <= workers + WatchdogCount() + 2) {
    scanned_at_ = now;
    return true;
  }
  absl::flat_hash_set<pid_t> ours;
  for (Worker* worker = runtime.workers.load(std::memory_order_acquire);
       worker != nullptr; worker = worker->next_record) {
    if (const pid_t tid = worker->thread_id()) ours.insert(tid);
  }
  // A worker that is still starting could be taken for a stranger.
  if (std::ssize(ours) != workers) return false;
  // If no fiber has run pinned since the last scan, a thread's pin is its own.
  const int64_t since = std::exchange(scanned_at_, now);
  const bool pins_spread =
      config_.pinning != Pinning::kOff &&
      std::ranges::any_of(runtime.slots(), [&](const Slot* slot) {
        return slot->keeps_pins.load() || slot->kept_pins_at.load() > since;
      });
  for (const pid_t tid : kernel::ListThreads()) {
    if (ours.contains(tid)) continue;
    const std::string name = kernel::ThreadName(tid);
    const bool named = name == kWorkerName;
    const bool sliced = IsAWorkersSlice(kernel::KernelSlice(tid));
    if (!named && (!sliced || name.starts_with("baton-"))) continue;
    if (pins_spread && CpuSet::Of(tid).Count() == 1) {
      kernel::SetAffinity(tid, config_.cpus);
    }
    if (sliced) kernel::SetKernelSlice(tid, 0);
    if (named) kernel::SetThreadName(tid, kernel::ThreadName(getpid()));
  }
  next_scan_ = now + 100 * (kernel::Now() - now);  // At most 1% of a CPU.
  return true;
}

}  // namespace baton::internal
