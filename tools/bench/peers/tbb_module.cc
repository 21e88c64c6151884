#include "tools/bench/peers/tbb_module.h"

#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_group.h>

#include <array>
#include <numeric>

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

void RunTbbBatch(const Batch& batch, void (Batch::*run_long_task)() const) {
  static tbb::task_group group;
  static void (Batch::*run)() const = run_long_task;
  for (int i = 0; i < batch.tasks; ++i) {
    group.run([&batch] {
      if (batch.kind != Batch::kEmpty) (batch.*run)();
    });
  }
  group.wait();
}

void RunTbbLoop(Loop& loop, void (Loop::*iterate)(size_t)) {
  tbb::parallel_for(size_t{0}, loop.output.size(),
                    [&loop, iterate](size_t i) { (loop.*iterate)(i); });
}

}  // namespace

const TbbModule kTbbModule = {StartTbb, RunTbbBatch, TbbSum, RunTbbLoop};

}  // namespace baton::bench
