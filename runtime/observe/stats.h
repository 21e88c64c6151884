// GetStats, for this process or another.

#ifndef BATON_RUNTIME_OBSERVE_STATS_H_
#define BATON_RUNTIME_OBSERVE_STATS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "baton/stats.h"
#include "runtime/observe/layout.h"
#include "runtime/observe/memory.h"

namespace baton::internal {

// Both end in bounded time, whatever `layout` and `memory` hold.
Stats ReadStats(const Layout& layout, Memory& memory);
void ForEachWorker(const Layout& layout, Memory& memory,
                   absl::FunctionRef<void(uint64_t address)> visit);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_OBSERVE_STATS_H_
