#include "bpf/recording.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace baton::trace {

baton_tally Histogram::Total() const {
  baton_tally total = {};
  for (const Bucket& bucket : buckets) Accumulate(total, bucket.tally);
  return total;
}

uint64_t Histogram::PercentileNs(double fraction) const {
  const double rank = std::ceil(fraction * static_cast<double>(Total().count));
  uint64_t seen = 0;
  for (const Bucket& bucket : buckets) {
    seen += bucket.tally.count;
    if (static_cast<double>(seen) < rank) continue;
    // A bucket that is read while it is updated may be a sample out of step.
    return std::clamp<uint64_t>(bucket.tally.total_ns / bucket.tally.count,
                                bucket.from_ns, bucket.below_ns - 1);
  }
  return 0;
}

void Accumulate(baton_tally& sum, const baton_tally& more) {
  sum.count += more.count;
  sum.total_ns += more.total_ns;
  sum.longest_ns = std::max(sum.longest_ns, more.longest_ns);
}

std::string StoredName(const char (&name)[BATON_NAME_BYTES]) {
  return {name, strnlen(name, BATON_NAME_BYTES)};
}

}  // namespace baton::trace
