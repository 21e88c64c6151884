#include "tools/bench/server/stalls.h"

#include <algorithm>
#include <utility>

namespace baton::bench {

Intervals::Intervals(std::vector<Interval> intervals) {
  std::ranges::sort(intervals, {}, &Interval::begin_ns);
  for (const Interval& next : intervals) {
    if (disjoint_.empty() || next.begin_ns > disjoint_.back().end_ns) {
      disjoint_.push_back(next);
    } else {
      disjoint_.back().end_ns = std::max(disjoint_.back().end_ns, next.end_ns);
    }
  }
}

bool Intervals::Contains(int64_t when_ns) const {
  const auto found =
      std::ranges::upper_bound(disjoint_, when_ns, {}, &Interval::end_ns);
  return found != disjoint_.end() && found->begin_ns <= when_ns;
}

int64_t Intervals::LengthWithin(Interval bounds) const {
  int64_t length = 0;
  for (const auto& [begin_ns, end_ns] : disjoint_) {
    length += std::max<int64_t>(0, std::min(end_ns, bounds.end_ns) -
                                       std::max(begin_ns, bounds.begin_ns));
  }
  return length;
}

Intervals SpoiltBy(std::vector<Interval> stalls, int64_t lead_ns) {
  // A server that is 75% busy takes three times a stall's length to catch up.
  constexpr int kCatchUp = 3;
  for (Interval& stall : stalls) {
    stall.end_ns += kCatchUp * (stall.end_ns - stall.begin_ns);
    stall.begin_ns -= lead_ns;
  }
  return Intervals(std::move(stalls));
}

std::vector<double> CalmLatencies(std::span<const Timing> timings,
                                  const Intervals& spoilt) {
  std::vector<double> all;
  std::vector<double> calm;
  for (const auto& [planned_ns, latency_ns] : timings) {
    all.push_back(static_cast<double>(latency_ns));
    if (!spoilt.Contains(planned_ns)) calm.push_back(all.back());
  }
  return calm.size() * 10 < all.size() ? all : calm;
}

}  // namespace baton::bench
