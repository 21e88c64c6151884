// Runs baton's rows of every suite once, and each peer on one table. Rows check
// their own answers; nothing here depends on how fast they are.

#include <nlohmann/json.hpp>
#include <string>

#include "gtest/gtest.h"
#include "tools/bench/suites.h"

namespace baton::bench {
namespace {

struct Smoke {
  const char* suite;
  const char* filter;
};

class SuiteSmoke : public testing::TestWithParam<Smoke> {};

TEST_P(SuiteSmoke, EveryRowGivesItsFigure) {
  cli::CommandLine line("baton bench",
                        {GetParam().suite, "--json", "--samples=1", "--filter",
                         GetParam().filter});
  testing::internal::CaptureStdout();
  const int exit_code = BenchMain(line);
  const std::string out = testing::internal::GetCapturedStdout();
  ASSERT_EQ(exit_code, cli::kExitSuccess) << out;

  const nlohmann::json suite = nlohmann::json::parse(out).at("suites").at(0);
  int measured = 0;
  for (const auto& table : suite.at("tables")) {
    const std::string metric = table.at("columns").at(0).at("metric");
    for (const auto& row : table.at("rows")) {
      if (row.at("status") == "skipped") continue;
      EXPECT_TRUE(row.at("metrics").contains(metric)) << row;
      ++measured;
    }
  }
  EXPECT_GT(measured, 0);
}

// The rows left out take seconds or thousands of threads.
INSTANTIATE_TEST_SUITE_P(
    All, SuiteSmoke,
    testing::Values(
        Smoke{"switch", "ring-2/|ring-16/baton"},
        Smoke{"spawn", "batch/|/baton"},
        Smoke{"forkjoin", "/(baton|TBB|Boost)"},
        Smoke{"scaling", "cpus-1/baton"}, Smoke{"sync", "."},
        Smoke{"locks", "2us-(team|flood)/baton|mutex-50us"},
        Smoke{"executor", "."},
        Smoke{"preempt", "(start|timer)/(baton$|thread)|task-250/baton"},
        Smoke{"blocking", "takeover/|busy/pool of 64"}, Smoke{"idle", "kernel"},
        Smoke{"server", "mixed-13000/baton Serve|trivial-64/epoll loop"},
        Smoke{"memory", "queued/"}, Smoke{"growth", ", (100000|900|500)$"}),
    [](const auto& smoke) { return smoke.param.suite; });

}  // namespace
}  // namespace baton::bench
