// Which slots are in use, on which CPUs, and who is near whom. The spawner
// replaces the table when the process's CPUs change, while any thread may be
// reading it, so it is published through RCU. liburcu's "bulletproof" flavour
// needs no registration and works in a signal handler.

#ifndef BATON_RUNTIME_CORE_SLOT_TABLE_H_
#define BATON_RUNTIME_CORE_SLOT_TABLE_H_

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernel_shim/affinity.h"
#include "runtime/core/runtime.h"
#include "runtime/policy/seating.h"

namespace baton::internal {

struct SlotTable {
  kernel::CpuSet cpus;
  std::vector<Seat> seats;  // By slot.
};

// Keeps the current table alive. There is one from the first Init on.
class TableReader {
 public:
  TableReader();
  ~TableReader();
  TableReader(const TableReader&) = delete;
  TableReader& operator=(const TableReader&) = delete;

  const SlotTable* operator->() const { return table_; }

 private:
  const SlotTable* table_;
};

// One caller at a time. Waits for the old table's readers.
void PublishTable(std::unique_ptr<SlotTable> table);

// For the one who publishes, and for the child of a fork.
const SlotTable& CurrentTable();

// The slot of the caller's CPU.
Slot& SlotOfThisCpu();

// Offers `accept` the other slots of `set`, in one of the orders of the seat of
// `from`, and returns the one that it accepts. Null if there is none.
Slot* FindNear(const Slot& from, SlotSet<kSlotLimit>& set,
               Seat::Ranges Seat::*order,
               absl::FunctionRef<bool(Slot&)> accept);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_SLOT_TABLE_H_
