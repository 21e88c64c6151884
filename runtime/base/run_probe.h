// The probe `run` (see probes.h). It is the one that has a USDT semaphore, and
// sdt.h gives those to all the probes of a file or to none.

#ifndef BATON_RUNTIME_BASE_RUN_PROBE_H_
#define BATON_RUNTIME_BASE_RUN_PROBE_H_

#include <cstdint>

#include "runtime/base/runnable.h"

// The kernel counts the attached tracers here.
extern "C" [[gnu::visibility("hidden")]] volatile uint16_t baton_run_semaphore;

namespace baton::internal {

inline bool RunIsTraced() { return baton_run_semaphore != 0; }

// `flags` and `ended_at` are as in run_record.h.
void FireRunProbe(const Job& job, int slot, int flags, Priority priority,
                  const void* ended_at);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_BASE_RUN_PROBE_H_
