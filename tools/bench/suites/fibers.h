// baton's side of the workloads that several suites share.

#ifndef BATON_TOOLS_BENCH_SUITES_FIBERS_H_
#define BATON_TOOLS_BENCH_SUITES_FIBERS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/baton.h"
#include "tools/bench/harness/suite.h"
#include "tools/bench/peers/workload.h"

namespace baton::bench {

// Throws unless `status` is OK; the harness reports that as the row's failure.
void Must(const absl::Status& status);

// These start the runtime and then call `run`: in a fiber, or on the main
// thread.
Row::Run InFiber(Row::Run run, const Options& options = {});
Row::Run OnMainThread(Row::Run run, const Options& options = {});

// Spawn for each task and then Join for each; Scope::Spawn and one Join.
Sample SpawnBatch(const Batch& batch);
Sample ScopeBatch(const Batch& batch);

// MeasureThreadTeam, on fibers.
Sample MeasureFiberTeam(int size, double operations,
                        absl::FunctionRef<void(int)> body);

absl::StatusOr<Sample> FiberSkynet(int64_t leaves);

// Passes a value round a ring of fibers over rendezvous channels. With
// `timers`, each waits with a deadline of its own, a minute or two away.
Sample ChannelRing(int size, bool timers = false);

// Starts fibers that wait until the process ends.
void StartWaitingFibers(int count);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SUITES_FIBERS_H_
