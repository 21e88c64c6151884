#include "runtime/core/slot_table.h"

#include <urcu/urcu-bp.h>

#include <array>
#include <atomic>

#include "absl/base/config.h"
#include "kernel_shim/rseq.h"

#ifdef ABSL_HAVE_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#else
#define __tsan_acquire(address)  // NOLINT(bugprone-reserved-identifier)
#define __tsan_release(address)  // NOLINT(bugprone-reserved-identifier)
#endif

namespace baton::internal {
namespace {

constinit std::atomic<SlotTable*> current{nullptr};

// Apart from the table, since a plain thread reads it for each job, and a stale
// entry does no harm. A CPU that has no slot is given some other's.
constinit std::array<std::atomic<uint16_t>, kernel::CpuSet::kMaxCpus>
    slot_of_cpu{};

void MapCpus(const std::vector<Seat>& seats) {
  const auto map = [](size_t cpu, size_t slot) {
    // Release: pairs with SlotOfThisCpu, as the slot may be new.
    slot_of_cpu[cpu].store(slot, std::memory_order_release);
  };
  for (size_t cpu = 0; cpu < slot_of_cpu.size(); ++cpu) {
    map(cpu, cpu % seats.size());
  }
  for (size_t slot = seats.size(); slot-- > 0;) map(seats[slot].cpu, slot);
}

}  // namespace

TableReader::TableReader() {
  urcu_bp_read_lock();
  table_ = current.load(std::memory_order_acquire);  // Pairs with PublishTable.
}

TableReader::~TableReader() {
  __tsan_release(&current);  // It cannot see the barriers inside liburcu.
  urcu_bp_read_unlock();
}

void PublishTable(std::unique_ptr<SlotTable> table) {
  MapCpus(table->seats);
  const SlotTable* old = current.exchange(table.release());
  // liburcu aborts if a seccomp filter has taken membarrier away since it was
  // loaded. A few kilobytes are better lost.
  if (old == nullptr || !kernel::HasMembarrier()) return;
  urcu_bp_synchronize_rcu();
  __tsan_acquire(&current);
  delete old;
}

const SlotTable& CurrentTable() { return *current.load(); }

Slot& SlotOfThisCpu() {
  const size_t cpu = kernel::CurrentCpu() % slot_of_cpu.size();
  return *runtime.all_slots[slot_of_cpu[cpu].load(std::memory_order_acquire)];
}

Slot* FindNear(const Slot& from, SlotSet<kSlotLimit>& set,
               Seat::Ranges Seat::*order,
               absl::FunctionRef<bool(Slot&)> accept) {
  const int count = runtime.live_slots();
  const int first = set.Next(0, count);
  if ((first == from.index ? set.Next(first + 1, count) : first) == count) {
    return nullptr;
  }
  const TableReader table;
  if (from.index >= std::ssize(table->seats)) return nullptr;
  for (const auto [begin, end] : table->seats[from.index].*order) {
    for (int i = set.Next(begin, end); i < end; i = set.Next(i + 1, end)) {
      if (accept(*runtime.all_slots[i])) return runtime.all_slots[i];
    }
  }
  return nullptr;
}

}  // namespace baton::internal
