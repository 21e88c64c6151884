// The harness and the command, on made-up suites.

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tools/bench/command.h"
#include "tools/bench/harness/child.h"
#include "tools/bench/harness/go_program.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/harness/runner.h"
#include "tools/bench/output/grid.h"
#include "tools/bench/output/svg.h"

namespace baton::bench {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

Row::Run Takes(double time) {
  return [time] { return Sample{{"time", time}}; };
}

std::string ErrorOf(const Row::Run& run, int timeout_ms = 30'000) {
  return std::string(
      SampleInChild(run, absl::Milliseconds(timeout_ms)).status().message());
}

// A counter that forked children share with this process.
std::atomic<int>& NewSharedCounter() {
  return *new (mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_ANONYMOUS, -1, 0)) std::atomic<int>(0);
}

TEST(Statistics, PercentilesInterpolate) {
  EXPECT_EQ(Percentile({30, 10, 20}, 0.5), 20);
  EXPECT_EQ(Percentile({40, 10, 30, 20}, 0.5), 25);
  EXPECT_EQ(Percentile({40, 10}, 0), 10);
  EXPECT_EQ(Percentile({40, 10}, 1), 40);
  EXPECT_EQ(Percentile({7}, 0.99), 7);
  EXPECT_TRUE(std::isnan(Percentile({}, 0.5)));
}

TEST(Statistics, AnOutlierMovesNeitherMedianNorSpread) {
  RowResult row;
  for (const double time : {90., 100., 1e9, 110., 80., std::nan("")}) {
    row.samples.push_back({{"time", time}});
  }
  EXPECT_EQ(row.Median("time"), 100);
  EXPECT_DOUBLE_EQ(row.Spread("time"), 0.1);
  EXPECT_TRUE(std::isnan(row.Median("absent")));
}

TEST(Statistics, ValuesKeepThreeDigitsInAFittingUnit) {
  EXPECT_EQ(FormatValue(2604, Unit::kNanoseconds), "2.60 µs");
  EXPECT_EQ(FormatValue(999.7, Unit::kNanoseconds), "1.00 µs");
  EXPECT_EQ(FormatValue(99.96, Unit::kNanoseconds), "100 ns");
  EXPECT_EQ(FormatValue(16384, Unit::kBytes), "16.0 KiB");
  EXPECT_EQ(FormatValue(3.1e6, Unit::kPerSecond), "3.10 M/s");
  EXPECT_EQ(FormatValue(1234567, Unit::kCount), "1,234,567");
  EXPECT_EQ(FormatValue(0.01234, Unit::kCount), "0.0123");
  EXPECT_EQ(FormatValue(NAN, Unit::kBytes), "-");
}

TEST(Statistics, TheBestPeerIsChosenAmongThoseMeasured) {
  const std::map<std::string, Sample> rows = {
      {"baton", {{"tail", 10}, {"cpu", 6}}},
      {"absent", {{"tail", NAN}, {"cpu", NAN}}},
      {"quick", {{"tail", 20}, {"cpu", 4}}},
      {"cheap", {{"tail", 50}, {"cpu", 1}}}};
  const Medians of = [&](const Cell& cell) {
    return rows.at(cell.row).at(cell.metric);
  };
  const std::vector<std::string> peers = {"absent", "quick", "cheap"};
  EXPECT_EQ(OverBest({"t", "baton", "tail"}, peers, "tail")(of), 0.5);
  EXPECT_EQ(OverBest({"t", "baton", "cpu"}, peers, "tail")(of), 1.5);
  EXPECT_EQ(OverBest({"t", "baton", "tail"}, peers, "tail", true)(of), 0.2);
  EXPECT_TRUE(
      std::isnan(OverBest({"t", "baton", "cpu"}, {"absent"}, "cpu")(of)));
}

TEST(Statistics, ADisturbedSuiteSaysSo) {
  EXPECT_THAT(TargetGrid({.stolen = 0.01}).notes, ElementsAre());
  EXPECT_THAT(TargetGrid({.stolen = 0.3}).notes,
              ElementsAre(HasSubstr("withheld 30%")));
}

TEST(Instruments, CountTheSystemCallsOfAllThreads) {
  const auto sample = SampleInChild(
      []() -> absl::StatusOr<Sample> {
        if (absl::Status status = CountSystemCalls(); !status.ok())
          return status;
        const Meter meter;
        std::thread([] {
          for (int i = 0; i < 3000; ++i) getppid();
        }).join();
        return meter.Finish(1000);
      },
      absl::Seconds(30));
  if (absl::IsUnimplemented(sample.status())) GTEST_SKIP() << sample.status();
  ASSERT_TRUE(sample.ok()) << sample.status();
  EXPECT_NEAR(sample->at("syscalls"), 3, 0.1);
}

TEST(Samples, ComeBackExactlyAndLeaveTheParentUntouched) {
  const std::vector<int> cpus = AllowedCpus();
  const auto sample = SampleInChild(
      [&] {
        PinTo(cpus.back());
        return Sample{{"third", 1.0 / 3}, {"cpus", AllowedCpus().size()}};
      },
      absl::Seconds(30));
  ASSERT_TRUE(sample.ok()) << sample.status();
  EXPECT_EQ(*sample, (Sample{{"third", 1.0 / 3}, {"cpus", 1}}));
  EXPECT_EQ(AllowedCpus(), cpus);
}

TEST(Samples, EachWayToFailIsNamed) {
  using Result = absl::StatusOr<Sample>;
  EXPECT_EQ(ErrorOf([]() -> Result { return absl::AbortedError("a\nb"); }),
            "a\nb");
  EXPECT_EQ(ErrorOf([]() -> Result { throw std::runtime_error("thrown"); }),
            "thrown");
  EXPECT_EQ(ErrorOf([]() -> Result { std::_Exit(3); }), "exited with status 3");
  EXPECT_EQ(ErrorOf([]() -> Result { std::_Exit(0); }), "reported nothing");
  EXPECT_EQ(ErrorOf([] {
              raise(SIGKILL);
              return Sample{};
            }),
            "killed by SIGKILL");
  EXPECT_EQ(ParseSample("time fast").status().message(),
            "unexpected output: time fast");
}

TEST(Samples, AHangIsCutShort) {
  const auto hang = []() -> Sample {
    for (;;) pause();
  };
  EXPECT_EQ(ErrorOf(hang, 20), "no result after 20ms");
}

TEST(Samples, AChildEndsWithItsOwner) {
  pid_t pid = 0;
  {
    auto child = Child::Start([]() -> int {
      std::puts("ready");
      std::fflush(stdout);
      for (;;) pause();
    });
    ASSERT_TRUE(child.ok());
    EXPECT_EQ(child->ReadLine(absl::Seconds(30)).value(), "ready");
    pid = child->pid();
  }
  EXPECT_EQ(kill(pid, 0), -1);
  EXPECT_EQ(errno, ESRCH);
}

TEST(Runner, InterleavesRowsAcrossTables) {
  std::atomic<int>& turn = NewSharedCounter();
  const auto run = [&] { return Sample{{"time", turn++}}; };
  const SuiteResult result =
      RunSuite("s",
               {{{.name = "t", .rows = {{"a", run}, {"b", run}}, .samples = 3},
                 {.name = "u", .rows = {{"c", run}}, .samples = 2}}},
               {});
  EXPECT_THAT(result.tables[0].rows[0].Values("time"), ElementsAre(0, 5, 6));
  EXPECT_THAT(result.tables[0].rows[1].Values("time"), ElementsAre(1, 4, 7));
  EXPECT_THAT(result.tables[1].rows[0].Values("time"), ElementsAre(2, 3));
}

TEST(Runner, ARowMayAskForItsOwnNumberOfSamples) {
  const Table table{
      .name = "t",
      .rows = {{"a", Takes(1)}, {.name = "b", .run = Takes(1), .samples = 1}},
      .samples = 3};
  const SuiteResult result = RunSuite("s", {{table}}, {});
  EXPECT_EQ(result.tables[0].rows[0].samples.size(), 3U);
  EXPECT_EQ(result.tables[0].rows[1].samples.size(), 1U);
}

TEST(Runner, ARowThatFailsLateShowsNoFigureAndIsNotRunAgain) {
  std::atomic<int>& runs = NewSharedCounter();
  const auto run = [&]() -> absl::StatusOr<Sample> {
    if (++runs == 2) return absl::InternalError("second");
    return Sample{{"time", 1}};
  };
  const SuiteResult result =
      RunSuite("s", {{{.name = "t", .rows = {{"a", run}}}}}, {});
  EXPECT_TRUE(result.tables[0].rows[0].failed());
  EXPECT_TRUE(std::isnan(result.Median({"t", "a"})));
  EXPECT_EQ(runs, 2);
}

TEST(Go, IsSkippedWhenNotOnPath) {
  const auto sample = SampleInChild(
      []() -> absl::StatusOr<Sample> {
        setenv("PATH", "/nonexistent", 1);
        return GoProgram("package main").Build();
      },
      absl::Seconds(30));
  EXPECT_EQ(sample.status(), Skip("go is not on PATH"));
}

TEST(Go, BuildsAndRunsItsSource) {
  GoProgram program(R"(package main
import "os"
func main() { os.Stdout.WriteString("time " + os.Args[1]) })");
  const absl::Status built = program.Build();
  if (absl::IsUnimplemented(built)) GTEST_SKIP() << built.message();
  ASSERT_TRUE(built.ok()) << built;
  EXPECT_EQ(program.Run({"42"}).value(), (Sample{{"time", 42}}));
}

constexpr char kHostile[] = "<script>\"|\x1b[2J&";

Suite SoundSuite(const Settings& /*settings*/) {
  const auto table = [](const char* name, double scale) {
    return Table{.name = name,
                 .title = "Work",
                 .rows = {{"baton", Takes(1000 * scale)},
                          {"peer", Takes(2500 * scale)},
                          {"absent", [] { return Skip("not installed"); }}}};
  };
  const Formula gain = Ratio({"low", "peer"}, {"low", "baton"});
  return {
      .tables = {table("low", 1), table("high", 30)},
      .targets = {AtLeast(2.5, "gain", gain), AtMost(2, "loss", gain),
                  AtMost(1, "unknown", Value({"low", "absent"}))},
      .sweeps = {{"Latency", "load", "time", {{100, "low"}, {200, "high"}}}}};
}

Suite BrokenSuite(const Settings& /*settings*/) {
  return {{{.name = "t",
            .title = kHostile,
            .rows = {{kHostile, Takes(1)},
                     {"fine", Takes(2)},
                     {"bad", [] { return absl::InternalError(kHostile); }}}}}};
}

struct Outcome {
  int exit_code;
  std::string out;
  std::string err;
};

Outcome Bench(std::vector<std::string> args) {
  static constexpr NamedSuite kSuites[] = {{"sound", "works", SoundSuite, true},
                                           {"broken", "fails", BrokenSuite}};
  cli::CommandLine line("baton bench", std::move(args));
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  const int exit_code = RunBenchCommand(line, kSuites);
  return {exit_code, testing::internal::GetCapturedStdout(),
          testing::internal::GetCapturedStderr()};
}

std::string Contents(const std::string& path) {
  std::string text;
  std::getline(std::ifstream(path), text, '\0');
  return text;
}

TEST(Command, PrintsTablesAndVerdicts) {
  const Outcome outcome = Bench({"sound", "--filter=/low/"});
  EXPECT_EQ(outcome.exit_code, 0);
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(outcome.out, HasSubstr("- kernel: Linux"));
  EXPECT_THAT(outcome.out, testing::EndsWith(R"(
### sound: works

Work

| low   |    time | spread | ratio | kernel switches |
|-------|--------:|-------:|------:|----------------:|
| baton | 1.00 µs |    ±0% | 1.00× |               - |
| peer  | 2.50 µs |    ±0% | 2.50× |               - |

- absent skipped: not installed

| target  | measured | bound |      verdict |
|---------|---------:|------:|-------------:|
| gain    |     2.50 | ≥ 2.5 |          met |
| loss    |     2.50 |   ≤ 2 |       missed |
| unknown |        - |   ≤ 1 | not measured |
)"));
}

TEST(Command, PrintsVersionedJson) {
  const auto json = nlohmann::json::parse(Bench({"--quick", "--json"}).out);
  EXPECT_EQ(json["version"], 1);
  ASSERT_EQ(json["suites"].size(), 1U);
  const auto& suite = json["suites"][0];
  EXPECT_EQ(suite["tables"][0]["rows"][1], R"({
    "name": "peer", "status": "ok", "ratio": 2.5, "metrics": {"time":
      {"median": 2500, "spread": 0, "samples": [2500, 2500, 2500]}}})"_json);
  EXPECT_EQ(suite["tables"][0]["rows"][2]["status"], "skipped");
  EXPECT_EQ(suite["targets"][2], R"({
    "what": "unknown", "value": null, "at_most": 1,
    "verdict": "not measured"})"_json);
}

TEST(Command, AFilterDropsTheTargetsThatItsRowsCannotJudge) {
  EXPECT_EQ(Bench({"--list", "--filter=LOW/(peer|absent)"}).out,
            "sound/low/peer\nsound/low/absent\n");
  const Outcome outcome = Bench({"--filter=low/peer", "--samples=1"});
  EXPECT_THAT(outcome.out, HasSubstr("| peer | 2.50 µs |      - |     - |"));
  EXPECT_THAT(outcome.out, Not(HasSubstr("gain")));
}

TEST(Command, AFailedRowFailsTheRunButNotTheOtherRows) {
  const Outcome outcome = Bench({"broken", "sound"});
  EXPECT_EQ(outcome.exit_code, cli::kExitFailure);
  EXPECT_THAT(outcome.err, HasSubstr("broken/t/bad failed"));
  EXPECT_THAT(outcome.out, HasSubstr("- bad FAILED"));
  EXPECT_THAT(outcome.out, HasSubstr("2.00 ns"));
  EXPECT_THAT(outcome.out, HasSubstr("2.50 µs"));
}

TEST(Command, TextStaysTextInEveryFormat) {
  const std::string report = testing::TempDir() + "/hostile.html";
  const Outcome outcome = Bench({"broken", "--report=" + report});
  EXPECT_THAT(outcome.out + outcome.err, Not(HasSubstr("\x1b")));
  EXPECT_THAT(outcome.out, HasSubstr(R"(| \<script>"\|\x1b[2J& |)"));
  EXPECT_THAT(Contents(report), HasSubstr("&#60;script&#62;&#34;| [2J&#38;"));
  EXPECT_THAT(Contents(report), Not(HasSubstr("<script")));
  const auto json = nlohmann::json::parse(Bench({"broken", "--json"}).out);
  EXPECT_EQ(json["suites"][0]["tables"][0]["rows"][2]["reason"], kHostile);
}

TEST(Command, TheReportHoldsThePlot) {
  const std::string report = testing::TempDir() + "/report.html";
  const std::string plot = testing::TempDir() + "/plot.svg";
  EXPECT_EQ(Bench({"sound", "--report", report, "--plot", plot}).exit_code, 0);
  EXPECT_THAT(Contents(plot), StartsWith("<svg xmlns="));
  EXPECT_THAT(Contents(plot), HasSubstr("<title>peer: 75.0 µs</title>"));
  EXPECT_THAT(Contents(plot), Not(HasSubstr("nan")));
  EXPECT_THAT(Contents(report), HasSubstr(Contents(plot)));
}

TEST(Plot, TheMatrixHasABandForEachLoadWithAPeer) {
  const auto row = [](const char* name, double time) {
    return RowResult{name, {{{"time", time}}, {{"time", 3 * time}}}};
  };
  SuiteResult suite{
      .tables = {{.name = "both",
                  .rows = {row("baton", 500),
                           row("slow", 4000),
                           row("fast", 1000),
                           {"absent"}}},
                 {.name = "alone", .rows = {row("baton", 500)}}},
      .matrix = {"Tails", "time", {"both", "alone", "unselected"}}};
  const std::string svg = MatrixPlot(suite);
  EXPECT_THAT(svg, HasSubstr("<title>slow: 8.00 µs</title>"));
  EXPECT_THAT(svg, HasSubstr(">2.00 µs</text>"));  // The best peer's.
  EXPECT_THAT(svg, Not(HasSubstr("alone")));
  EXPECT_THAT(svg, Not(HasSubstr("nan")));
  suite.matrix.tables = {"alone"};
  EXPECT_EQ(MatrixPlot(suite), "");
}

TEST(Command, APlotThatCannotBeDrawnLeavesFilesAlone) {
  const std::string plot = testing::TempDir() + "/kept.svg";
  EXPECT_THAT(Bench({"--filter=low", "--plot", plot}).err,
              HasSubstr("nothing to plot"));
  EXPECT_FALSE(std::filesystem::exists(plot));
  std::ofstream(plot) << "earlier";
  EXPECT_EQ(Bench({"--filter=low", "--plot", plot}).exit_code,
            cli::kExitFailure);
  EXPECT_EQ(Contents(plot), "earlier");
}

TEST(Command, BadArgumentsAreRefusedBeforeAnythingRuns) {
  const struct {
    std::vector<std::string> args;
    int exit_code;
    const char* message;
  } cases[] = {
      {{"suond"}, 2, "unknown suite 'suond'; the suites are sound, broken"},
      {{"--filter=("}, 2, "--filter: "},
      {{"--filter=zzz"}, 2, "no row matches 'zzz'"},
      {{"--samples=0"}, 2, "--samples"},
      {{"broken", "--plot=p.svg"}, 2, "--plot needs the server suite"},
      {{"--report=/nonexistent/r.html"}, 1, "cannot write /nonexistent/r.html"},
  };
  for (const auto& [args, exit_code, message] : cases) {
    const Outcome outcome = Bench(args);
    EXPECT_EQ(outcome.exit_code, exit_code) << message;
    EXPECT_THAT(outcome.err, HasSubstr(message));
    EXPECT_EQ(outcome.out, "");
  }
}

}  // namespace
}  // namespace baton::bench
