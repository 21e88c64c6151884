// A table with a row for each model of server.

#ifndef BATON_TOOLS_BENCH_SERVER_TABLE_H_
#define BATON_TOOLS_BENCH_SERVER_TABLE_H_

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "tools/bench/harness/suite.h"
#include "tools/bench/server/models.h"

namespace baton::bench {

// The n-th sample of every row gets the seed n, and so the same arrivals.
using MeasureModel =
    std::function<absl::StatusOr<Sample>(const ServerModel&, uint64_t seed)>;

void AddServerTable(Suite& suite, Table table, const Models& models,
                    const MeasureModel& measure);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_TABLE_H_
