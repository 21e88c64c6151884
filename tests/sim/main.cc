// Prints what the simulator makes of each load.

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "tests/sim/load.h"
#include "tests/sim/simulate.h"

namespace baton::sim {
namespace {

int Main(int argc, char** argv) {
  std::vector<int> counts;
  for (int i = 1; i < argc; ++i) {
    char* end = nullptr;
    const long count = std::strtol(argv[i], &end, 10);
    if (*end != '\0' || count < 1 || count > kMostSlots) {
      std::fprintf(stderr, "usage: sim [SLOTS...], each from 1 to %d\n",
                   kMostSlots);
      return 2;
    }
    counts.push_back(static_cast<int>(count));
  }
  if (counts.empty()) counts = {1, 4, 16, 64, 128};

  std::printf("Simulated, not measured. Times are in microseconds.\n");
  std::printf("%-15s %5s %8s %8s %8s %9s %7s %6s %9s %s\n", "load", "slots",
              "p50", "p99", "worst", "CPU each", "threads", "idle %",
              "imbalance", "high/normal/background %");
  const auto us = [](int64_t nanos) {
    return static_cast<double>(nanos) / kUs;
  };
  for (size_t i = 0; i < AllLoads(1).size(); ++i) {
    for (const int slots : counts) {
      const Load load = AllLoads(slots)[i];
      const Result result = Simulate(load, slots, 1);
      std::printf(
          "%-15s %5d %8.0f %8.0f %8.0f %9.1f %7d %6.2f %9.2f %.1f/%.1f/%.1f\n",
          load.name.c_str(), slots, us(result.p50), us(result.p99),
          us(result.worst), us(result.cpu_each), result.peak_threads,
          100 * result.idle_beside_work, result.imbalance,
          100 * result.share[kHigh], 100 * result.share[kNormal],
          100 * result.share[kBackground]);
    }
  }
  return 0;
}

}  // namespace
}  // namespace baton::sim

int main(int argc, char** argv) { return baton::sim::Main(argc, argv); }
