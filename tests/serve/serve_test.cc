// `baton serve`.

#include <csignal>
#include <string>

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

}  // namespace
}  // namespace baton::test
