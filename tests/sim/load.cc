#include "tests/sim/load.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace baton::sim {
namespace {

constexpr int64_t kTimeLimit = 1000 * kMs;

Load With(Load load, const Stream& stream) {
  load.streams.push_back(stream);
  return load;
}

}  // namespace

Load Requests(std::string name, int slots, double per_second_and_slot,
              const std::vector<Work>& rare) {
  const double percent = per_second_and_slot * slots / 100;
  Load load = {std::move(name),
               {{{.compute = 5 * kUs},
                 percent * static_cast<double>(100 - rare.size())}},
               std::max(2000 / slots, 100) * kMs};
  for (const Work& work : rare) load.streams.push_back({work, percent});
  return load;
}

Load Mixed(int slots, int per_second_and_slot) {
  return Requests("mixed-" + std::to_string(per_second_and_slot), slots,
                  per_second_and_slot,
                  {{.compute = 3 * kMs}, {.block = 5 * kMs}});
}

Load BlockThenCompute(int slots) {
  return Requests("block-compute", slots, 8000,
                  {{.block = kMs, .compute = 3 * kMs}});
}

Load Batch(int slots) {
  return {"batch",
          {{.work = {.compute = 2 * kMs}, .jobs = 100 * slots}},
          kTimeLimit};
}

Load BesideBatch(int slots) {
  Load load = Requests("beside-batch", slots, 2000, {});
  load.duration = std::min(load.duration, 200 * kMs);
  return With(load, Batch(slots).streams[0]);
}

Load BesideEndless(int slots) {
  return With(Requests("beside-endless", slots, 2000, {}),
              {.work = {.compute = kEndless}, .jobs = 4 * slots});
}

Load FanOut(int slots) {
  const Work work = {.compute = 50 * kUs, .depth = 1, .width = 200 * slots};
  return {"fan-out", {{.work = work, .jobs = 1}}, kTimeLimit};
}

Load FanOutBesideEndless(int slots) {
  Load load = FanOut(slots);
  load.name = "fan-out-beside";
  load.streams[0].start = 20 * kMs;
  load.duration = 100 * kMs;
  return With(load, {.work = {.compute = kEndless}, .jobs = slots});
}

Load Tree(int slots) {
  const int depth = static_cast<int>(std::bit_width(512U * slots));
  const Work work = {.compute = 20 * kUs, .depth = depth, .width = 2};
  return {"tree", {{.work = work, .jobs = 1}}, kTimeLimit};
}

Load BesideOverload(int slots, Class priority) {
  return {priority == kHigh ? "high-overload" : "overload",
          {{{.compute = 5 * kUs, .priority = priority}, 2000.0 * slots},
           {{.compute = 100 * kUs}, 17000.0 * slots}},
          std::max(500 / slots, 30) * kMs};
}

Load FanOutBesideBacklog(int slots, Class priority) {
  Load load = FanOut(slots);
  load.name = priority == kHigh ? "high-fan-out" : "queued-fan-out";
  load.streams[0].work.priority = priority;
  load.streams[0].start = 15 * kMs;
  load.duration = 45 * kMs;
  return With(load,
              {.work = {.compute = 50 * kUs, .depth = 1, .width = 1000 * slots},
               .jobs = 1});
}

Load BesideBackground(int slots) {
  Load load = Requests("background", slots, 2000, {});
  load.duration = std::min(load.duration, 200 * kMs);
  return With(load, {.work = {.compute = 2 * kMs, .priority = kBackground},
                     .jobs = 100 * slots});
}

Load ThreeClasses(int slots) {
  const auto stream = [&](Class priority, double per_second) {
    return Stream{{.compute = 50 * kUs, .priority = priority},
                  per_second * slots};
  };
  return {
      "three-classes",
      {stream(kHigh, 20000), stream(kNormal, 2000), stream(kBackground, 2000)},
      std::max(500 / slots, 50) * kMs};
}

std::vector<Load> AllLoads(int slots) {
  return {Requests("short-only", slots, 8000, {}),
          Mixed(slots, 7000),
          Mixed(slots),
          Mixed(slots, 13000),
          BlockThenCompute(slots),
          BesideBatch(slots),
          BesideEndless(slots),
          Batch(slots),
          FanOut(slots),
          FanOutBesideEndless(slots),
          Tree(slots),
          BesideOverload(slots, kNormal),
          BesideOverload(slots, kHigh),
          FanOutBesideBacklog(slots, kNormal),
          FanOutBesideBacklog(slots, kHigh),
          BesideBackground(slots),
          ThreeClasses(slots)};
}

}  // namespace baton::sim
