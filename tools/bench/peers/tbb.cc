#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_group.h>

#include <array>
#include <numeric>

#include "tools/bench/peers/libraries.h"

namespace baton::bench {
namespace {

// TBB starts its threads when it first has work for them.
void StartTbb() {
  const int64_t spins = 10'000;
  tbb::parallel_for(0, 200, [&](int) { Spin(spins); });
}

int64_t TbbSum(int64_t first, int64_t leaves) {
  if (leaves == 1) return first;
  const int64_t share = leaves / kSkynetFanOut;
  std::array<int64_t, kSkynetFanOut> sums{};
  tbb::task_group children;
  for (int i = 0; i < kSkynetFanOut; ++i) {
    children.run([=, &sums] { sums[i] = TbbSum(first + i * share, share); });
  }
  children.wait();
  return std::accumulate(sums.begin(), sums.end(), int64_t{0});
}

}  // namespace

Sample TbbBatch(const Batch& batch) {
  StartTbb();
  tbb::task_group group;
  return batch.Measure([&] {
    for (int i = 0; i < batch.tasks; ++i) {
      group.run([&batch] { batch.RunTask(); });
    }
    group.wait();
  });
}

absl::StatusOr<Sample> TbbSkynet(int64_t leaves) {
  StartTbb();
  return MeasureSkynet(leaves, [&] { return TbbSum(0, leaves); });
}

absl::StatusOr<Sample> TbbLoop(Loop loop) {
  StartTbb();
  return loop.Measure([&] {
    tbb::parallel_for(size_t{0}, loop.output.size(),
                      [&loop](size_t i) { loop.Iterate(i); });
  });
}

}  // namespace baton::bench
