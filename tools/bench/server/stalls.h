// The machine's own stalls, and which requests they spoil.
//
// A host stops a virtual CPU now and then, for 1 to 100 ms, which would decide
// any percentile. So requests that were planned near a stall are left out. How
// long a request took plays no part in that: a server's own delays stay in.

#ifndef BATON_TOOLS_BENCH_SERVER_STALLS_H_
#define BATON_TOOLS_BENCH_SERVER_STALLS_H_

#include <cstdint>
#include <span>
#include <vector>

namespace baton::bench {

// On the monotonic clock.
struct Interval {
  int64_t begin_ns = 0;
  int64_t end_ns = 0;
};

struct Timing {
  int64_t planned_ns = 0;
  int64_t latency_ns = 0;
};

// A set of moments.
class Intervals {
 public:
  explicit Intervals(std::vector<Interval> intervals);  // They may overlap.

  bool Contains(int64_t when_ns) const;
  int64_t LengthWithin(Interval bounds) const;

 private:
  std::vector<Interval> disjoint_;  // In order.
};

// When a request must not have been planned: from `lead_ns` before each stall,
// as it might still be under way, until the stall's backlog is gone.
Intervals SpoiltBy(std::vector<Interval> stalls, int64_t lead_ns);

// The latencies of the requests planned outside `spoilt`. If that is under a
// tenth of them they are too few to go by, and it gives them all.
std::vector<double> CalmLatencies(std::span<const Timing> timings,
                                  const Intervals& spoilt);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_STALLS_H_
