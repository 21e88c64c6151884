// How Serve closes connections, and how it stops.

#include <sys/socket.h>

#include <string>
#include <utility>

#include "baton/notification.h"
#include "baton/scope.h"
#include "baton/select.h"
#include "baton/serve.h"
#include "gmock/gmock.h"
#include "tests/io/sockets.h"
#include "tests/io/test_server.h"

namespace baton::test {
namespace {

ISOLATED_TEST(Serving, StoppingClosesTheIdleAndLetsTheRestFinish) {
  Notification release;
  TestServer server(
      [&](Socket& socket) { return release.Wait().ok() && Echo(socket); },
      {.max_concurrency = 1, .grace = kAges});
  Socket running = server.Request("a");
  Socket queued = server.Request("b");
  Socket idle = server.Connect();
  Await([&] { return server.accepted() == 3; });
  server.fiber().Cancel();
  EXPECT_EQ(Receive(idle), "");
  EXPECT_FALSE(Select({server.fiber().OnDone()}, absl::Milliseconds(5)).ok());
  release.Notify();
  EXPECT_EQ(Receive(running), "a");
  EXPECT_EQ(Receive(queued), "b");
  EXPECT_TRUE(absl::IsCancelled(server.fiber().Join()));
  EXPECT_EQ(server.handlers(), 0);
}

// The reply fits the server's socket buffer but not the client's, so Write has
// returned while most of it is unsent.
class LargeReply {
 public:
  static constexpr size_t kSize = 250'000;

  LargeReply(bool keep_open, const ServeOptions& options)
      : server(
            [this, keep_open](Socket& socket) {
              const int room = 2 * kSize;
              setsockopt(socket.fd(), SOL_SOCKET, SO_SNDBUF, &room,
                         sizeof(room));
              if (Receive(socket, 1) != "1") return false;
              Send(socket, std::string(kSize, 'r'));
              written.Notify();
              return may_return.Wait().ok() && keep_open;
            },
            options),
        client(server.Connect()) {
    Send(client, "1");
    EXPECT_TRUE(written.Wait().ok());
  }

  void AwaitClose() {
    may_return.Notify();
    Await([&] { return server.handlers() == 0; });
  }

  Notification written;
  Notification may_return;
  TestServer server;
  Socket client;
};

ISOLATED_TEST(Serving, StoppingWithUnreadInputLosesNoReply) {
  LargeReply reply(/*keep_open=*/true, {.grace = kAges});
  Send(reply.client, "2");
  reply.server.fiber().Cancel();
  reply.AwaitClose();
  EXPECT_EQ(Receive(reply.client).size(), LargeReply::kSize);
  // Though the client has not closed.
  EXPECT_TRUE(absl::IsCancelled(reply.server.fiber().Join()));
}

ISOLATED_TEST(Serving, InputAfterAnyCloseLosesNoReply) {
  for (const bool by_idle_timeout : {false, true}) {
    LargeReply reply(
        by_idle_timeout,
        {.max_connections = 1,
         .idle_timeout = by_idle_timeout ? absl::Milliseconds(500) : kAges,
         .grace = kAges});
    reply.AwaitClose();
    Send(reply.client, std::string(1 << 20, '2'));
    EXPECT_EQ(Receive(reply.client).size(), LargeReply::kSize);
    Socket next = reply.server.Request("2");
    EXPECT_EQ(Receive(next), "");
  }
}

ISOLATED_TEST(Serving, AClientThatReadsNothingLingersOnlyForTheGrace) {
  LargeReply reply(/*keep_open=*/false,
                   {.max_connections = 1, .grace = absl::Milliseconds(10)});
  reply.AwaitClose();
  Socket next = reply.server.Request("2");
  EXPECT_EQ(Receive(next), "");
}

ISOLATED_TEST(Serving, ALingeringConnectionEndsWithAReset) {
  LargeReply reply(/*keep_open=*/false, {.grace = kAges});
  reply.AwaitClose();
  Reset(reply.client);
  reply.server.fiber().Cancel();
  EXPECT_TRUE(absl::IsCancelled(reply.server.fiber().Join()));
}

ISOLATED_TEST(Serving, HandlersAreCancelledAfterTheGrace) {
  constexpr absl::Duration kGrace = absl::Milliseconds(20);
  TestServer server([](Socket&) { return baton::SleepFor(kAges); },
                    {.grace = kGrace});
  const Socket client = server.Request("a");
  AwaitWaiting(2);
  const Deadline earliest = kGrace;
  server.fiber().Cancel();
  EXPECT_TRUE(absl::IsCancelled(server.fiber().Join()));
  EXPECT_EQ(earliest.Remaining(), absl::ZeroDuration());
  EXPECT_EQ(server.handlers(), 0);
}

ISOLATED_TEST(Serving, StoppingRacesWithTrafficAndTimeouts) {
  for (int round = 0; round < 40; ++round) {
    TestServer server(
        Echo, {.max_concurrency = 2, .idle_timeout = absl::Microseconds(200)});
    Scope clients;
    for (int i = 0; i < 6; ++i) {
      clients.Spawn([i, socket = server.Connect()]() mutable {
        while (Echoes(socket)) baton::SleepFor(absl::Microseconds(40 * i));
      });
    }
    baton::SleepFor(absl::Microseconds(30 * round));
    server.fiber().Cancel();
    ASSERT_TRUE(absl::IsCancelled(server.fiber().Join()));
    ASSERT_EQ(server.handlers(), 0);
    ASSERT_TRUE(clients.Join().ok());
  }
}

ISOLATED_TEST(Serving, ReturnsWhyItStopped) {
  const auto serve = [](Socket listener, ServeOptions options = {}) {
    return Serve(
        std::move(listener), [] { return Echo; }, options);
  };
  EXPECT_THAT(serve(ListenLocally(), {.max_concurrency = -1}).ToString(),
              testing::HasSubstr("max_concurrency"));
  EXPECT_TRUE(absl::IsInvalidArgument(Serve(ListenLocally(), nullptr)));
  EXPECT_TRUE(absl::IsFailedPrecondition(serve(Socket())));
  EXPECT_TRUE(absl::IsFailedPrecondition(serve(TcpPair().near)));
  EXPECT_TRUE(
      absl::IsDeadlineExceeded(Spawn({.deadline = absl::Milliseconds(5)}, [&] {
                                 return serve(ListenLocally());
                               }).Join()));
}

// Between its waits it has no fiber, but still needs the runtime.
ISOLATED_TEST(Serving, OnAPlainThreadHoldsOffShutdown) {
  Socket listener = ListenLocally();
  const Socket client =
      Socket::Connect(listener.LocalAddress().value()).value();
  absl::Status stopped;
  const auto per_connection = [&, fd = listener.fd()] {
    stopped = Shutdown(absl::Milliseconds(20));
    shutdown(fd, SHUT_RDWR);  // The next accept fails, and Serve returns.
    return Echo;
  };
  EXPECT_FALSE(Serve(std::move(listener), per_connection).ok());
  EXPECT_TRUE(absl::IsDeadlineExceeded(stopped)) << stopped;
}

}  // namespace
}  // namespace baton::test
