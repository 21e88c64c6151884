// `baton serve`, and the benchmark's servers and load.

#include <csignal>
#include <string>

#include "gmock/gmock.h"
#include "tests/io/sockets.h"
#include "tests/serve/request.h"
#include "tools/bench/harness/child.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/server/load.h"
#include "tools/bench/server/models.h"
#include "tools/serve/job_session.h"

namespace baton::test {
namespace {

using bench::LoadGenerator;
using serve::kJobDone;
using testing::StartsWith;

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
