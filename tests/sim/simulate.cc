#include "tests/sim/simulate.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "runtime/policy/threads.h"
#include "tests/policy/machines.h"
#include "tests/sim/kernel.h"
#include "tests/sim/scheduler.h"

namespace baton::sim {
namespace {

constexpr internal::Machine kMachine = {kMostSlots / 2, 2, 8, 32};
constexpr int64_t kSamplePeriod = 37 * kUs;  // In step with no other period.

constexpr internal::Kind KindOf(size_t stream) { return stream + 1; }

class Simulation {
 public:
  Simulation(const Load& load, int slots, uint64_t seed)
      : load_(load),
        slots_(slots),
        random_(seed),
        kernel_(slots),
        scheduler_(kernel_, internal::SeatSlots(kMachine.Cpus(), slots, seed),
                   load.streams[0].per_second != 0) {}

  Result Run() {
    const int64_t start = kernel_.now();
    for (size_t i = 0; i < load_.streams.size(); ++i) {
      const Stream& stream = load_.streams[i];
      if (stream.per_second != 0) AwaitRequest(i);
      for (int job = 0; job < stream.jobs; ++job) {
        kernel_.At(start + stream.start, [this, i, &stream] {
          Note(i, scheduler_.Submit(stream.work, KindOf(i)));
        });
      }
    }
    double wasted = 0;
    double samples = 0;
    for (; kernel_.now() < start + load_.duration && !Done(); ++samples) {
      kernel_.RunUntil(kernel_.now() + kSamplePeriod);
      int idle = 0;
      for (int cpu = 0; cpu < slots_; ++cpu) idle += kernel_.Idle(cpu) ? 1 : 0;
      wasted += std::min(idle, scheduler_.waiting());
    }
    return Summarize(wasted / samples / slots_, kernel_.now() - start);
  }

 private:
  struct Arrival {
    size_t stream;
    int64_t time;
    const Fiber* fiber;
  };

  void Note(size_t stream, const Fiber& fiber) {
    arrivals_.push_back({stream, kernel_.now(), &fiber});
  }

  // The standard library's distributions differ from one to the next.
  void AwaitRequest(size_t i) {
    const Stream& stream = load_.streams[i];
    const double uniform = std::ldexp((random_() >> 11) + 1, -53);
    const auto gap = std::llround(-std::log(uniform) * 1e9 / stream.per_second);
    kernel_.At(kernel_.now() + gap, [this, i, &stream] {
      const auto slot = static_cast<int>(random_() % slots_);
      Note(i, scheduler_.Receive(slot, stream.work, KindOf(0)));
      AwaitRequest(i);
    });
  }

  // Whether the first stream is of jobs, and they have all ended.
  bool Done() const {
    const auto ended = [](const Arrival& one) {
      return one.stream == 0 && one.fiber->ended_at != 0;
    };
    const int jobs = load_.streams[0].jobs;
    return jobs != 0 && std::ranges::count_if(arrivals_, ended) == jobs;
  }

  Result Summarize(double idle_beside_work, int64_t elapsed) {
    std::vector<int64_t> latencies;
    int unstarted_jobs = 0;
    for (const auto& [stream, time, fiber] : arrivals_) {
      if (load_.streams[stream].jobs != 0 && fiber->slot == nullptr) {
        ++unstarted_jobs;
      }
      if (stream != 0) continue;
      const int64_t end = fiber->ended_at;
      latencies.push_back((end != 0 ? end : kernel_.now()) - time);
    }
    std::ranges::sort(latencies);
    int64_t busy = 0;
    int64_t least_busy = INT64_MAX;
    for (int cpu = 0; cpu < slots_; ++cpu) {
      busy += kernel_.BusyTime(cpu);
      least_busy = std::min(least_busy, kernel_.BusyTime(cpu));
    }
    const auto share = [&](Class priority) {
      return static_cast<double>(scheduler_.work_done(priority)) /
             static_cast<double>(elapsed * slots_);
    };
    return {.p50 = latencies[latencies.size() / 2],
            .p99 = latencies[latencies.size() * 99 / 100],
            .worst = latencies.back(),
            .unstarted_jobs = unstarted_jobs,
            .cpu_each = busy / std::ssize(arrivals_),
            .peak_threads =
                scheduler_.peak_workers() + internal::SparesWanted(slots_),
            .idle_beside_work = idle_beside_work,
            .imbalance = static_cast<double>(busy) / slots_ /
                         static_cast<double>(least_busy),
            .share = {share(kNormal), share(kHigh), share(kBackground)}};
  }

  const Load& load_;
  const int slots_;
  std::mt19937_64 random_;
  Kernel kernel_;
  Scheduler scheduler_;
  std::vector<Arrival> arrivals_;
};

}  // namespace

Result Simulate(const Load& load, int slots, uint64_t seed) {
  return Simulation(load, slots, seed).Run();
}

}  // namespace baton::sim
