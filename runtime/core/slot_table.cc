#include "runtime/core/slot_table.h"

#include <urcu/urcu-bp.h>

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
  if (runtime.live_slots() == 1) return *runtime.all_slots[0];
  const TableReader table;
  const size_t cpu = kernel::CurrentCpu();
  return *runtime
              .all_slots[table->slot_of_cpu[cpu % table->slot_of_cpu.size()]];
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
