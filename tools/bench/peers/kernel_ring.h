// Threads in a ring that wake each other through one kernel mechanism. One
// operation is one thread waking the next and going to sleep.

#ifndef BATON_TOOLS_BENCH_PEERS_KERNEL_RING_H_
#define BATON_TOOLS_BENCH_PEERS_KERNEL_RING_H_

#include <memory>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/harness/suite.h"
#include "tools/bench/peers/workload.h"

namespace baton::bench {

enum class Placement {
  kOneCpu,
  kTwoCpus,  // Each thread is pinned to another CPU than its neighbours.
  kUnpinned,
};

struct RingShape {
  int size = 2;
  Placement placement = Placement::kOneCpu;
};

absl::StatusOr<Sample> YieldRing(RingShape shape);
absl::StatusOr<Sample> FutexRing(RingShape shape);
absl::StatusOr<Sample> PipeRing(RingShape shape);
absl::StatusOr<Sample> EventfdRing(RingShape shape);
absl::StatusOr<Sample> CondVarRing(RingShape shape);

// A system call that does nothing.
Sample EmptySystemCall();

// Each thread makes a Gate. Wait() sleeps at it, and PassTo(next) opens the
// next thread's and then sleeps. The other threads are left asleep.
template <class Gate>
absl::StatusOr<Sample> MeasureRing(RingShape shape) {
  const std::vector<int> cpus = AllowedCpus();
  if (shape.placement == Placement::kTwoCpus && cpus.size() < 2) {
    return Skip("needs two CPUs");
  }
  using Gates = std::vector<std::unique_ptr<Gate>>;
  const auto gates = std::make_shared<Gates>(shape.size);
  const auto join = [&](int i) {
    if (shape.placement != Placement::kUnpinned) {
      PinTo(cpus[shape.placement == Placement::kTwoCpus ? i % 2 : 0]);
    }
    (*gates)[i] = std::make_unique<Gate>();
  };
  Countdown joining(shape.size - 1);
  for (int i = 1; i < shape.size; ++i) {
    std::thread([&, gates, i] {
      join(i);
      joining.Arrive();
      Gate& gate = *(*gates)[i];
      gate.Wait();
      Gate& next = *(*gates)[(i + 1) % gates->size()];
      for (;;) gate.PassTo(next);
    }).detach();
  }
  join(0);
  joining.Wait();
  return Repeat([&] {
    constexpr int kLaps = 10;
    for (int lap = 0; lap < kLaps; ++lap) (*gates)[0]->PassTo(*(*gates)[1]);
    return kLaps * shape.size;
  });
}

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_PEERS_KERNEL_RING_H_
