// The job protocol, `baton serve`, and the benchmark's servers and load.

#include <csignal>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "tests/io/sockets.h"
#include "tools/bench/harness/child.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/server/load.h"
#include "tools/bench/server/models.h"
#include "tools/serve/job_session.h"

namespace baton::test {
namespace {

using bench::LoadGenerator;
using serve::kJobDone;
using testing::ElementsAre;
using testing::StartsWith;

std::string Get(const std::string& target, const std::string& headers = "") {
  return "GET " + target + " HTTP/1.1\r\nHost: a\r\n" + headers + "\r\n";
}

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
        "cpu_us=1&cpu_us=1"}) {
    EXPECT_THAT(Outcomes(Get("/job?" + query) + Get("/job")),
                ElementsAre("400", "200"))
        << query;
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

struct ServeCommand {
  ServeCommand()
      : process(bench::Child::Start([] {
                  return bench::Exec({"tools/cli/baton", "serve", "--port=0"});
                }).value()) {
    const std::string line = process.ReadLine(kHangTimeout).value();
    address = line.substr(line.find("127.0.0.1:"));
  }

  Socket Request(const std::string& text) const {
    Socket socket = Socket::Connect(address).value();
    Send(socket, text);
    return socket;
  }

  bench::Child process;
  std::string address;
};

ISOLATED_TEST(ServeCommandTest, DrainsOnSigterm) {
  ServeCommand server;
  Socket idle = server.Request(Get("/job"));
  EXPECT_EQ(Receive(idle, kJobDone.size()), kJobDone);
  const Deadline earliest = absl::Milliseconds(200);
  Socket busy = server.Request(Get("/job") + Get("/job?block_us=200000"));
  EXPECT_EQ(Receive(busy, kJobDone.size()), kJobDone);
  kill(server.process.pid(), SIGTERM);
  EXPECT_EQ(Receive(idle), "");
  EXPECT_EQ(Receive(busy), kJobDone);
  EXPECT_EQ(earliest.Remaining(), absl::ZeroDuration());
  EXPECT_TRUE(server.process.Finish(kHangTimeout).ok());
}

ISOLATED_TEST(ServeCommandTest, AClientThatIsStillSendingGetsItsRefusal) {
  const ServeCommand server;
  Socket client = server.Request(Get("/" + std::string(1 << 20, 'a')));
  EXPECT_THAT(Receive(client), StartsWith("HTTP/1.1 414 "));
}

TEST(ServerBenchmark, EveryModelAnswersEveryRequest) {
  for (const bench::ServerModel& model :
       {bench::ServeModel(), bench::FiberPerConnectionModel(),
        bench::EpollLoopModel(), bench::EpollPoolModel(2),
        bench::ThreadPerConnectionModel()}) {
    SCOPED_TRACE(model.name);
    const auto server = bench::StartServer(model, bench::AllowedCpus().back());
    LoadGenerator load(server.value().port, bench::Workload::kMixed, 1);
    load.Connect(8);
    load.Offer(20'000, absl::Milliseconds(20), LoadGenerator::Excess::kQueue);
    load.Finish();
    EXPECT_EQ(load.status(), absl::OkStatus());
    const bench::Tally tally = load.TakeTally();
    EXPECT_NEAR(tally.answered(), 400, 60);
    EXPECT_THAT(tally.long_ns, Not(testing::IsEmpty()));
  }
}

TEST(ServerBenchmark, LatencyCountsFromThePlannedTime) {
  bench::ServerModel model = bench::EpollLoopModel();
  const auto server = bench::StartServer(model, bench::AllowedCpus().back());
  LoadGenerator load(server.value().port, bench::Workload::kTrivial, 1);
  load.Connect(1);
  kill(server->process.pid(), SIGSTOP);
  load.Offer(5'000, absl::Milliseconds(20), LoadGenerator::Excess::kQueue);
  bench::BlockFor(absl::Milliseconds(30));
  kill(server->process.pid(), SIGCONT);
  load.Finish();
  // Only one request was on the wire during the stall, but all of them waited.
  EXPECT_GT(bench::Percentile(load.TakeTally().short_ns, 0.5), 30e6);

  kill(server->process.pid(), SIGKILL);
  load.Saturate(1, kHangTimeout);
  EXPECT_FALSE(load.status().ok());
}

}  // namespace
}  // namespace baton::test
