// The example server's protocol, with no socket.

#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "tests/serve/request.h"
#include "tools/bench/harness/measure.h"
#include "tools/serve/job.h"
#include "tools/serve/job_session.h"

namespace baton::test {
namespace {

using testing::ElementsAre;

// The status of each response, then "close" or "refuse" if the session ends.
std::vector<std::string> Outcomes(std::string_view input, size_t piece) {
  std::vector<std::string> outcomes;
  serve::JobSession session;
  for (size_t at = 0; at < input.size(); at += piece) {
    const auto next =
        session.Consume(input.substr(at, piece), [&](std::string_view reply) {
          outcomes.emplace_back(reply.substr(9, 3));
          return true;
        });
    if (next == serve::JobSession::Next::kRead) continue;
    outcomes.emplace_back(next == serve::JobSession::Next::kClose ? "close"
                                                                  : "refuse");
    break;
  }
  return outcomes;
}

// They must not depend on how the input is split.
std::vector<std::string> Outcomes(const std::string& input) {
  std::vector<std::string> whole = Outcomes(input, input.size());
  for (const size_t piece : {1, 7, 4096}) {
    EXPECT_EQ(Outcomes(input, piece), whole) << piece;
  }
  return whole;
}

TEST(JobSession, AnswersPipelinedRequestsInOrder) {
  EXPECT_THAT(
      Outcomes(Get("/job") + Get("/other") + Get("/job?block_us=1&cpu_us=2&") +
               Get("/job", "Content-Length: 2\r\n") + "ab" +
               Get("/job", "Connection: Upgrade\r\nUpgrade: h2c\r\n") +
               Get("http://a/job?cpu_us=0") +
               Get("/job", "Connection: close\r\n") + Get("/job")),
      ElementsAre("200", "404", "200", "200", "200", "200", "200", "close"));
  EXPECT_THAT(Outcomes("GET /job HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
                       "GET /job HTTP/1.0\r\n\r\n"),
              ElementsAre("200", "200", "close"));
}

TEST(JobSession, RefusesAbsurdParametersAndGoesOn) {
  for (const std::string query :
       {"cpu_us=-1", "cpu_us=", "cpu_us", "cpu_us=1x", "cpu_us=1e3",
        "block_us=10000001", "cpu_us=99999999999999999999", "cpu_ms=1",
        "cpu_us=1&cpu_us=1", "first=", "first=sleep", "first=cpu&first=block",
        "calls=0", "calls=10001", "calls=1&calls=1", "calls=2&block_us=5000001",
        "cpu_us=4294967295&calls=2"}) {
    EXPECT_THAT(Outcomes(Get("/job?" + query) + Get("/job")),
                ElementsAre("400", "200"))
        << query;
  }
}

TEST(Job, AQueryReadsBackAsItsJob) {
  constexpr serve::Job kJob = {
      .cpu_us = 5, .block_us = 300, .block_first = true, .calls = 2};
  EXPECT_EQ(serve::ParseJob("calls=2&first=block&block_us=300&cpu_us=5"), kJob);
  EXPECT_EQ(serve::ParseJob("first=cpu&calls=1"), serve::Job{});
  EXPECT_EQ(serve::ParseJob(serve::JobQuery(kJob)), kJob);
  EXPECT_EQ(serve::JobQuery({}), "");
  EXPECT_TRUE(serve::ParseJob("calls=2&block_us=5000000").has_value());
}

TEST(Job, SleepsOnceForEachCall) {
  for (const bool block_first : {false, true}) {
    const int64_t start = bench::NowNs();
    serve::RunJob({.block_us = 2000, .block_first = block_first, .calls = 5});
    EXPECT_GE(bench::NowNs() - start, 10'000'000);
  }
}

TEST(JobSession, RefusesMalformedAndOversizedRequests) {
  const std::string big(serve::kMaxRequestBytes, 'a');
  const std::pair<std::string, const char*> cases[] = {
      {"nonsense\r\n\r\n", "400"},
      {"GET /job\r\n\r\n", "400"},
      {Get("/job", "Content-Length: -1\r\n"), "400"},
      {Get("/job", "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n"),
       "400"},
      {"POST /job HTTP/1.1\r\n\r\n", "405"},
      {Get("/" + big), "414"},
      {Get("/job", "A: " + big + "\r\n"), "431"},
      {Get("/job", "Content-Length: 1000000\r\n"), "413"},
      {Get("/job", "Transfer-Encoding: chunked\r\n") + "ffff\r\n" + big,
       "413"}};
  for (const auto& [request, status] : cases) {
    EXPECT_THAT(Outcomes(Get("/job") + request),
                ElementsAre("200", status, "refuse"))
        << request.substr(0, 80);
  }
}

TEST(JobSession, TakesARequestOfExactlyTheLimit) {
  const size_t padding =
      serve::kMaxRequestBytes - Get("/job", "A: \r\n").size();
  const std::string request =
      Get("/job", "A: " + std::string(padding, 'a') + "\r\n");
  EXPECT_THAT(Outcomes(request + request), ElementsAre("200", "200"));
}

}  // namespace
}  // namespace baton::test
