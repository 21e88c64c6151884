// The server benchmark's models, generator and statistics.

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <vector>

#include "gmock/gmock.h"
#include "tools/bench/harness/child.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/server/load.h"
#include "tools/bench/server/loads.h"
#include "tools/bench/server/models.h"
#include "tools/bench/server/stage.h"
#include "tools/bench/server/stalls.h"
#include "tools/bench/server/traffic.h"

namespace baton::bench {
namespace {

using testing::ElementsAre;

constexpr auto kQueue = LoadGenerator::Excess::kQueue;
constexpr absl::Duration kHang = absl::Seconds(30);

TEST(Models, EachAnswersEveryRequest) {
  const Mix mix = {
      kShortJob,
      {{50, {.cpu_us = 5, .block_us = 300, .block_first = true, .calls = 2}}}};
  for (const ServerModel& model : AllModels()) {
    SCOPED_TRACE(model.name);
    if (model.prepare != nullptr) {
      const absl::Status prepared = model.prepare();
      if (absl::IsUnimplemented(prepared)) continue;
      ASSERT_EQ(prepared, absl::OkStatus());
    }
    const RunningServer server = StartServer(model).value();
    LoadGenerator load({server.port}, mix, 1, LoadGenerator::Waiting::kSleep);
    load.Connect(8);
    load.Offer(20'000, absl::Milliseconds(20), kQueue);
    load.Finish();
    EXPECT_EQ(load.status(), absl::OkStatus());
    EXPECT_NEAR(load.tally().answered(), 400, 60);
    EXPECT_EQ(load.tally().answered(), load.tally().late_ns.size());
    EXPECT_FALSE(load.tally().longs.empty());
    for (const Timing& timing : load.tally().longs) {
      EXPECT_GE(timing.latency_ns, 600'000);
    }
  }
}

TEST(Models, RunUnprivileged) {
  const RunningServer server = StartServer(EpollLoopModel()).value();
  LoadGenerator({server.port}, {}, 1).Connect(1);
  EXPECT_GT(ProcessStatus("Uid", server.process.pid()), 0);
}

TEST(Generator, DealsExactShares) {
  const RunningServer server = StartServer(EpollLoopModel()).value();
  LoadGenerator load({server.port}, {{}, {{30, {}}, {20, {}}}}, 1);
  load.Connect(1);
  while (load.tally().answered() < 1000 && load.status().ok()) {
    load.Saturate(1, absl::Milliseconds(1));
  }
  const Tally& tally = load.tally();
  std::vector<int64_t> planned;
  for (const auto* kind : {&tally.shorts, &tally.longs}) {
    for (const Timing& timing : *kind) planned.push_back(timing.planned_ns);
  }
  std::ranges::sort(planned);
  const int64_t last = planned.at(999);
  EXPECT_EQ(std::ranges::count_if(tally.longs,
                                  [last](const Timing& timing) {
                                    return timing.planned_ns <= last;
                                  }),
            50);
}

TEST(Generator, LatencyCountsFromThePlannedTime) {
  const RunningServer server = StartServer(EpollLoopModel()).value();
  LoadGenerator load({server.port}, {}, 1);
  load.Connect(1);
  kill(server.process.pid(), SIGSTOP);
  load.Offer(5'000, absl::Milliseconds(20), kQueue);
  BlockFor(absl::Milliseconds(30));
  kill(server.process.pid(), SIGCONT);
  load.Finish();
  // Only one request was on the wire during the stall, but all of them waited.
  EXPECT_GT(Percentile(CalmLatencies(load.tally().shorts, Intervals({})), 0.5),
            30e6);

  kill(server.process.pid(), SIGKILL);
  load.Saturate(1, kHang);
  EXPECT_FALSE(load.status().ok());
}

TEST(Stage, EveryLoadRunsOrSaysWhyNot) {
  for (Load load : MatrixLoads()) {
    SCOPED_TRACE(load.name);
    load.setting.connections = 16;
    const auto scenario = [&](Stage& stage, LoadGenerator& generator) {
      generator.Connect(load.setting.connections);
      Sample sample =
          MeasureOpenLoop(stage, generator, 2000, absl::Milliseconds(20));
      sample["servers"] = static_cast<double>(stage.ports().size());
      return sample;
    };
    const absl::StatusOr<Sample> sample = SampleInChild(
        [&] {
          return Stage::Run(FollowersModel(), load.setting, load.mix, 1,
                            scenario);
        },
        kHang);
    if (absl::IsUnimplemented(sample.status())) continue;
    ASSERT_EQ(sample.status(), absl::OkStatus());
    EXPECT_EQ(sample->at("servers"), load.setting.servers);
    EXPECT_GT(sample->at("short_requests") + sample->at("long_requests"), 0);
  }
}

TEST(Stalls, OverlappingIntervalsCountOnce) {
  const Intervals intervals({{50, 60}, {10, 30}, {20, 40}, {22, 24}});
  EXPECT_EQ(intervals.LengthWithin({0, 100}), 40);
  EXPECT_EQ(intervals.LengthWithin({35, 55}), 10);
  for (const int inside : {10, 39, 50}) EXPECT_TRUE(intervals.Contains(inside));
  for (const int outside : {9, 40, 60})
    EXPECT_FALSE(intervals.Contains(outside));
}

TEST(Stalls, SpoilRequestsByWhenTheyWerePlannedAlone) {
  const std::vector<Timing> timings = {
      {0, 9000}, {96, 1}, {105, 2}, {139, 3}, {140, 4}};
  EXPECT_THAT(CalmLatencies(timings, SpoiltBy({{100, 110}}, 5)),
              ElementsAre(9000, 4));
  EXPECT_EQ(CalmLatencies(timings, SpoiltBy({{0, 200}}, 5)).size(),
            timings.size());
}

TEST(Sweep, FindsTheHighestRateWithinALimit) {
  const std::vector<RateStep> steps = {
      {100, 5}, {200, 20}, {300, 1}, {400, 100}};
  EXPECT_DOUBLE_EQ(HighestRateWithin(steps, 10), 350);
  EXPECT_EQ(HighestRateWithin(steps, 100), 400);
  EXPECT_EQ(HighestRateWithin(steps, 0.5), 0);
}

}  // namespace
}  // namespace baton::bench
