// A storage engine's background job: compute, append, fsync, and again.

#ifndef BATON_TOOLS_BENCH_SERVER_COMPACTION_H_
#define BATON_TOOLS_BENCH_SERVER_COMPACTION_H_

#include "absl/status/statusor.h"

namespace baton::bench {

// One round.
inline constexpr int kCompactionMicros = 2000;
inline constexpr int kCompactionBytes = 64 << 10;

// Opens a file with no name in /var/tmp, which unlike /tmp is seldom in
// memory. Skip() if it cannot.
absl::StatusOr<int> OpenCompactionFile();

// Ends the process if it cannot write.
[[noreturn]] void Compact(int file);

// How many rounds any process has done on `file`.
double CompactionRounds(int file);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_COMPACTION_H_
