// What a tracer has gathered, as plain values.

#ifndef BATON_BPF_RECORDING_H_
#define BATON_BPF_RECORDING_H_

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "bpf/trace_types.h"

namespace baton::trace {

struct Histogram {
  struct Bucket {
    uint64_t from_ns = 0;
    uint64_t below_ns = 0;
    baton_tally tally = {};
  };

  baton_tally Total() const;

  // The mean of the bucket that holds the sample `fraction` of the way through
  // them all, and so within 6.25% of that sample. Zero if there are none.
  uint64_t PercentileNs(double fraction) const;

  std::vector<Bucket> buckets;  // In order; none is empty.
};

// An entry of the map `culprits` or `delays`.
struct Culprit {
  baton_culprit key = {};
  baton_tally tally = {};
};

struct Recording {
  bool has_probes = false;     // Whether the process uses baton.
  bool counts_spawns = false;  // See Tracer::Options::lean.
  uint64_t duration_ns = 0;
  uint64_t trap_ns = 0;  // The cost of a probe hit outside its program.
  baton_counts counts = {};
  std::array<Histogram, BATON_METRICS> histograms;
  std::vector<Culprit> culprits;
  std::vector<Culprit> delays;
};

void Accumulate(baton_tally& sum, const baton_tally& more);

// A name as the programs store it: cut short, and perhaps not terminated.
std::string StoredName(const char (&name)[BATON_NAME_BYTES]);

}  // namespace baton::trace

#endif  // BATON_BPF_RECORDING_H_
