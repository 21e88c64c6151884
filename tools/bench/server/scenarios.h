// What the server suite does to a server, besides the matrix of loads. Each
// takes one sample, on a Stage.

#ifndef BATON_TOOLS_BENCH_SERVER_SCENARIOS_H_
#define BATON_TOOLS_BENCH_SERVER_SCENARIOS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "tools/bench/harness/suite.h"
#include "tools/bench/server/models.h"

namespace baton::bench {

// Trivial requests in a closed loop. Gives "cpu" per request and "rate".
absl::StatusOr<Sample> MeasureTrivialLoad(const ServerModel& model,
                                          int connections);

// The same figures, with wrk as the client.
absl::StatusOr<Sample> MeasureWithWrk(const ServerModel& model,
                                      int connections);

// 100 short requests a second. Gives "cpu_percent", of one CPU.
absl::StatusOr<Sample> MeasureTrickle(const ServerModel& model, uint64_t seed);

// Adds `idle` connections to 64 busy ones. Gives "bytes" and "connect_cpu"
// for each, the "threads" they add, and then "cpu" per request.
absl::StatusOr<Sample> MeasureIdleConnections(const ServerModel& model,
                                              int idle);

// Finds the rate at which the server can take the mixed workload, offers twice
// that, then half. Gives "recovery" time, "rate" served and "shed" meanwhile,
// "threads", "peak_rss", and its "growth" over the overload's second half.
absl::StatusOr<Sample> MeasureOverload(const ServerModel& model, uint64_t seed);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_SCENARIOS_H_
