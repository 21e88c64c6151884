// Runs one sort of operation on every slot, in such a way that each stays on
// its slot, and counts what is shared.

#ifndef BATON_TESTS_SHARING_OPERATIONS_H_
#define BATON_TESTS_SHARING_OPERATIONS_H_

#include <vector>

#include "tests/sharing/ledger.h"

namespace baton::sharing {

struct Count {
  // To the lines that at least `writers` slots wrote.
  double WritesEach(int writers = 1) const;

  int operations = 0;
  int slots = 0;  // That ran any.
  std::vector<SharedLine> lines;
};

// Each starts the runtime with up to 64 slots, and shuts it down.

// To one Serve, on loopback.
Count CountRequests(int slots);
Count CountSpawnAndJoin(int slots);
// On one Executor, each awaited by the fiber that scheduled it.
Count CountExecutorTasks(int slots);
// Sleeps, during which the slot has nothing else to do.
Count CountTimers(int slots);
// Not baton's: additions to one atomic, to show that sharing is seen.
Count CountAdditions(int slots);

}  // namespace baton::sharing

#endif  // BATON_TESTS_SHARING_OPERATIONS_H_
