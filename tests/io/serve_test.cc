// How Serve accepts connections and runs their handlers.

#include "baton/serve.h"

#include <pthread.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "baton/cancel.h"
#include "baton/channel.h"
#include "baton/fiber_local.h"
#include "baton/metrics.h"
#include "baton/notification.h"
#include "baton/scope.h"
#include "baton/select.h"
#include "gmock/gmock.h"
#include "tests/io/sockets.h"
#include "tests/io/test_server.h"

// The linker sends the runtime's calls here first; see BUILD.bazel.
namespace baton::test::counted {

std::atomic<int> reads, writes, controls, probes;

ssize_t RealRecv(int, void*, size_t, int) asm("__real_recv");
ssize_t Recv(int, void*, size_t, int) asm("__wrap_recv");
ssize_t Recv(int fd, void* buffer, size_t size, int flags) {
  ++reads;
  return RealRecv(fd, buffer, size, flags);
}

ssize_t RealSend(int, const void*, size_t, int) asm("__real_send");
ssize_t Send(int, const void*, size_t, int) asm("__wrap_send");
ssize_t Send(int fd, const void* data, size_t size, int flags) {
  ++writes;
  return RealSend(fd, data, size, flags);
}

int RealEpollCtl(int, int, int, void*) asm("__real_epoll_ctl");
int EpollCtl(int, int, int, void*) asm("__wrap_epoll_ctl");
int EpollCtl(int epoll, int operation, int fd, void* event) {
  ++controls;
  return RealEpollCtl(epoll, operation, fd, event);
}

// What the next accept fails with, if not zero.
std::atomic<int> accept_error;

int RealAccept(int, sockaddr*, socklen_t*, int) asm("__real_accept4");
int Accept(int, sockaddr*, socklen_t*, int) asm("__wrap_accept4");
int Accept(int fd, sockaddr* address, socklen_t* size, int flags) {
  const int error = accept_error.exchange(0);
  if (error == 0) return RealAccept(fd, address, size, flags);
  errno = error;
  return -1;
}

uint32_t RealProbe(int) asm("__real__ZN5baton6kernel13CurrentEventsEi");
uint32_t Probe(int) asm("__wrap__ZN5baton6kernel13CurrentEventsEi");
uint32_t Probe(int fd) {
  ++probes;
  return RealProbe(fd);
}

}  // namespace baton::test::counted

namespace baton::test {
namespace {

ISOLATED_TEST(Serving, AHandlerKeepsItsStateAndGetsAFreshFiber) {
  FiberLocal<int> runs_in_fiber;
  TestServer server([&, runs = 0](Socket& socket) mutable {
    EXPECT_EQ(++*runs_in_fiber, 1);
    if (Receive(socket, 1).empty()) return false;
    return socket.Write(std::to_string(++runs)).ok();
  });
  // One edge, and a handler that leaves the rest unread each time.
  Socket first = server.Request("abc");
  EXPECT_EQ(Receive(first, 3), "123");
  Socket second = server.Request("a");
  EXPECT_EQ(Receive(second, 1), "1");
}

ISOLATED_TEST(Serving, NeverRunsAHandlerTwiceAtOnceOrForNothing) {
  TestServer server(
      [running = std::make_shared<std::array<bool, 1024>>()](Socket& socket) {
        bool& mine = running->at(socket.fd());
        EXPECT_FALSE(std::exchange(mine, true));
        const bool more = Echo(socket);
        Yield();
        mine = false;
        return more;
      });
  std::vector<Socket> sockets(8);
  Scope clients;
  for (Socket& socket : sockets) {
    socket = server.Connect();
    clients.Spawn([&] {
      for (int i = 0; i < 200; ++i) {
        for (const char* piece : {"a", "bc", "d"}) Send(socket, piece);
        ASSERT_EQ(Receive(socket, 4), "abcd");
      }
    });
  }
  EXPECT_TRUE(clients.Join().ok());
}

ISOLATED_TEST(Serving, IdleConnectionsHoldNoThread) {
  Start(kUnsliced);
  TestServer server(Echo);
  std::vector<Socket> clients(400);
  for (Socket& client : clients) {
    client = server.Connect();
    ASSERT_TRUE(Echoes(client));
  }
  Await([] { return GetStats().started == GetStats().finished + 1; });
  // On a slow machine runs are long, and the slot gathers up to 64 followers.
  EXPECT_LT(GetStats().threads, Emulated() ? 64 + 20 : 20);
  clients.clear();
  Await([&] { return server.handlers() == 0; });
}

ISOLATED_TEST(Serving, ARequestCostsOneReadAndOneWrite) {
  Start(kUnsliced);
  constexpr int kClients = 100;
  constexpr int kRounds = 10;
  std::atomic<int> left = 0;
  Channel<int> round_over(1);
  TestServer server([&](Socket& socket) {
    const bool more = Echo(socket);
    if (--left == 0) round_over.Send(0).IgnoreError();
    return more;
  });
  std::vector<Socket> clients(kClients);
  for (Socket& client : clients) client = server.Connect();
  Await([&] { return server.accepted() == kClients; });
  InFiber([&] {
    counted::reads = counted::writes = counted::controls = counted::probes = 0;
    for (int round = 0; round < kRounds; ++round) {
      left = kClients;
      for (Socket& client : clients) Send(client, "a");
      ASSERT_TRUE(round_over.Receive().ok());
    }
    EXPECT_EQ(counted::reads, kClients * kRounds);
    EXPECT_EQ(counted::writes, 2 * kClients * kRounds);  // And the client's.
    EXPECT_EQ(counted::controls, 0);
    // Each connection's first wait, and the rare edge that may be stale.
    EXPECT_LT(counted::probes, kClients * kRounds / 2);
  });
}

void ThrowOnDemand() {
  TestServer server([](Socket& socket) {
    if (Receive(socket, 1) == "!") throw std::runtime_error("bad request");
    return socket.Write("a").ok();
  });
  Socket bystander = server.Connect();
  Socket thrower = server.Request("!");
  EXPECT_EQ(Receive(thrower), "");
  EXPECT_TRUE(Echoes(bystander));
}

TEST(Serving, AnExceptionClosesItsConnectionOnly) {
  const std::string output = Isolated(ThrowOnDemand);
  if (IsSkipped()) return;
  EXPECT_THAT(output, testing::HasSubstr("bad request"));
}

ISOLATED_TEST(Serving, AConnectionWithoutAHandlerIsClosed) {
  Socket listener = ListenLocally();
  const std::string address = listener.LocalAddress().value();
  auto server = Spawn([&] {
    return Serve(std::move(listener), [count = 0]() mutable -> Handler {
      if (++count == 1) throw std::runtime_error("no handler");
      return count == 2 ? nullptr : Handler(Echo);
    });
  });
  for (const bool served : {false, false, true}) {
    Socket client = Socket::Connect(address).value();
    EXPECT_EQ(Echoes(client), served);
  }
}

ISOLATED_TEST(Serving, AnswersAHalfClosedConnectionAndDropsAResetOne) {
  // Asks for more even at the end of the stream.
  TestServer server(
      [](Socket& socket) { return Echo(socket) || !Cancelled(); });
  Socket half_closed = server.Request("last words");
  ASSERT_TRUE(half_closed.CloseWrite().ok());
  EXPECT_EQ(Receive(half_closed), "last words");
  Socket reset = server.Connect();
  ASSERT_TRUE(Echoes(reset));
  Reset(reset);
  Await([&] { return server.handlers() == 0; });
}

ISOLATED_TEST(Serving, ASlowReaderHoldsUpNobodyElse) {
  Start({.slots = 1});
  TestServer server([](Socket& socket) {
    const std::string request = Receive(socket, 1);
    return socket.Write(request == "!" ? Flood() : request).ok();
  });
  Socket slow = server.Request("!");
  ASSERT_TRUE(Select({slow.OnReadable()}).ok());
  Socket quick = server.Connect();
  EXPECT_TRUE(Echoes(quick));
  EXPECT_EQ(Receive(slow, Flood().size()).size(), Flood().size());
  EXPECT_TRUE(Echoes(slow));
}

ISOLATED_TEST(Serving, AHandlerMayTakeItsSocketAway) {
  Channel<Socket> taken(1);
  TestServer server(
      [&](Socket& socket) { return taken.Send(std::move(socket)).ok(); });
  Socket client = server.Request("a");
  Socket socket = taken.Receive().value();
  Await([&] { return server.handlers() == 0; });
  EXPECT_EQ(Receive(socket, 1), "a");
}

ISOLATED_TEST(Serving, MaxConnectionsLeavesTheRestInTheBacklog) {
  TestServer server(Echo, {.max_connections = 2});
  Socket first = server.Connect();
  Socket second = server.Connect();
  Socket third = server.Request("a");
  EXPECT_TRUE(Echoes(first) && Echoes(second));
  EXPECT_FALSE(TryRead(third, absl::Milliseconds(10)).ok());
  EXPECT_EQ(server.accepted(), 2);
  first.Close();
  EXPECT_EQ(Receive(third, 1), "a");
}

ISOLATED_TEST(Serving, ABacklogIsAcceptedExactlyAndForOneThread) {
  Start({.slots = 4});
  constexpr int kLimit = 100;
  Socket listener = ListenLocally();
  std::vector<Socket> clients(kLimit + 20);
  for (Socket& client : clients) {
    client = Socket::Connect(listener.LocalAddress().value()).value();
  }
  std::atomic<int> accepted = 0;
  auto server = Spawn([&] {
    const auto per_connection = [&, caller = std::this_thread::get_id()] {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      ++accepted;
      return Echo;
    };
    return Serve(std::move(listener), per_connection,
                 {.max_connections = kLimit});
  });
  for (int i = 0; i < kLimit; ++i) ASSERT_TRUE(Echoes(clients[i]));
  EXPECT_EQ(accepted, kLimit);
  clients.erase(clients.begin(), clients.begin() + kLimit);
  for (Socket& client : clients) EXPECT_TRUE(Echoes(client));
}

ISOLATED_TEST(Serving, MaxConcurrencyQueuesTheRestInOrder) {
  Channel<std::string> started(0);
  std::atomic<int> running = 0;
  TestServer server(
      [&](Socket& socket) {
        EXPECT_EQ(++running, 1);
        started.Send(Receive(socket, 1)).IgnoreError();
        --running;
        return false;
      },
      {.max_concurrency = 1, .name = "one"});
  std::vector<Socket> clients(10);
  for (int i = 0; i < 10; ++i) {
    clients[i] = server.Request(std::to_string(i));
    const std::string runs =
        "baton_serve_runs_total{name=\"one\"} " + std::to_string(i + 1) + "\n";
    Await([&] { return PrometheusText().find(runs) != std::string::npos; });
  }
  for (int i = 0; i < 10; ++i) {
    EXPECT_EQ(started.Receive().value(), std::to_string(i));
  }
}

ISOLATED_TEST(Serving, MaxConcurrencyIsExactAcrossSlots) {
  Start({.slots = 4});
  constexpr int kLimit = 32;
  std::atomic<int> held = 0;
  Notification release;
  TestServer server(
      [&](Socket& socket) {
        const std::string request = Receive(socket, 1);
        if (request == "!") {
          ++held;
          release.Wait().IgnoreError();
        }
        return !request.empty() && socket.Write(request).ok();
      },
      {.max_concurrency = kLimit});
  std::vector<Socket> sockets(kLimit + 8);
  Scope clients;
  for (Socket& socket : sockets) {
    socket = server.Connect();
    clients.Spawn([&] {
      for (int i = 0; i < 20; ++i) ASSERT_TRUE(Echoes(socket));
    });
  }
  EXPECT_TRUE(clients.Join().ok());
  for (Socket& socket : sockets) Send(socket, "!");
  Await([&] { return held >= kLimit; });
  baton::SleepFor(absl::Milliseconds(5));
  EXPECT_EQ(held, kLimit);
  release.Notify();
  for (Socket& socket : sockets) EXPECT_EQ(Receive(socket, 1), "!");
}

ISOLATED_TEST(Serving, IdleTimeoutSparesARunningHandler) {
  constexpr absl::Duration kTimeout = absl::Milliseconds(200);
  Notification release;
  TestServer server(
      [&](Socket& socket) { return release.Wait().ok() && Echo(socket); },
      {.idle_timeout = kTimeout});
  Socket busy = server.Request("a");
  Deadline earliest = kTimeout;
  Socket silent = server.Connect();
  EXPECT_EQ(Receive(silent), "");
  EXPECT_EQ(earliest.Remaining(), absl::ZeroDuration());

  earliest = kTimeout;  // The time starts again when the handler returns.
  release.Notify();
  EXPECT_EQ(Receive(busy), "a");
  EXPECT_EQ(earliest.Remaining(), absl::ZeroDuration());
}

ISOLATED_TEST(Serving, ErrorsOfOneConnectionsAcceptArePassedOver) {
  const TestServer server(Echo);
  for (const int error :
       {EPERM, ECONNABORTED, EPROTO, ENETDOWN, ENOPROTOOPT, EHOSTDOWN, ENONET,
        EHOSTUNREACH, EOPNOTSUPP, ENETUNREACH, ETIMEDOUT, ENOSR,
        ESOCKTNOSUPPORT, EPROTONOSUPPORT, ENOBUFS}) {
    counted::accept_error = error;
    Socket client = server.Connect();
    ASSERT_TRUE(Echoes(client)) << error;
    EXPECT_EQ(counted::accept_error, 0);
  }
}

ISOLATED_TEST(Serving, AHandlerThatExitsItsThreadClosesItsConnection) {
  const TestServer server(
      [](Socket& socket) {
        if (Receive(socket, 1) == "x") pthread_exit(nullptr);
        return socket.Write("a").ok();
      },
      {.max_connections = 1, .max_concurrency = 1});
  Socket first = server.Request("x");
  EXPECT_EQ(Receive(first), "");
  Socket second = server.Connect();
  EXPECT_TRUE(Echoes(second));
}

}  // namespace
}  // namespace baton::test
