// `baton serve`.

#include <csignal>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "tests/io/sockets.h"
#include "tests/serve/request.h"
#include "tools/bench/harness/child.h"
#include "tools/serve/job_session.h"

namespace baton::test {
namespace {

using serve::kJobDone;
using testing::StartsWith;

struct ServeCommand {
  explicit ServeCommand(std::vector<std::string> flags = {})
      : process(bench::Child::Start([&] {
                  flags.insert(flags.begin(),
                               {"tools/cli/baton", "serve", "--port=0"});
                  return bench::Exec(flags);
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

// Twenty requests of 10 ms queue for one place. Returns how many got a 503.
int RefusedInARush(std::vector<std::string> flags) {
  flags.insert(flags.end(), {"--max-concurrency=1", "--queue-target=1ms"});
  const ServeCommand server(flags);
  std::vector<Socket> clients(20);
  for (Socket& client : clients) {
    client = server.Request(Get("/job?block_us=10000"));
    EXPECT_TRUE(client.CloseWrite().ok());
  }
  int refused = 0;
  for (Socket& client : clients) {
    const std::string response = Receive(client);
    EXPECT_THAT(response, testing::AnyOf(kJobDone, serve::kJobRefused));
    refused += response == serve::kJobRefused ? 1 : 0;
  }
  return refused;
}

ISOLATED_TEST(ServeCommandTest, Answers503OnlyIfToldToShed) {
  EXPECT_EQ(RefusedInARush({}), 0);
  EXPECT_THAT(RefusedInARush({"--shed"}),
              testing::AllOf(testing::Gt(0), testing::Lt(20)));
}

}  // namespace
}  // namespace baton::test
