// The same work on other C++ libraries. Each is confined to one source file,
// because their headers are slow to compile. All use every allowed CPU, but
// Boost.Fiber: its pooled stacks are for one thread. Where a library is
// missing, its functions give Skip().

#ifndef BATON_TOOLS_BENCH_PEERS_LIBRARIES_H_
#define BATON_TOOLS_BENCH_PEERS_LIBRARIES_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "tools/bench/harness/suite.h"
#include "tools/bench/peers/workload.h"

namespace baton::bench {

// Posted from outside the pool, or by a task in it.
absl::StatusOr<Sample> AsioBatch(const Batch& batch);
absl::StatusOr<Sample> AsioBatchFromPool(const Batch& batch);

absl::StatusOr<Sample> TbbBatch(const Batch& batch);
absl::StatusOr<Sample> TbbSkynet(int64_t leaves);
absl::StatusOr<Sample> TbbLoop(Loop loop);

absl::StatusOr<Sample> BoostFiberBatch(const Batch& batch);
absl::StatusOr<Sample> BoostFiberSkynet(int64_t leaves);
// Passes a value round a ring of fibers over unbuffered channels.
absl::StatusOr<Sample> BoostFiberRing(int size);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_PEERS_LIBRARIES_H_
