// The poller as part of the scheduler: fairness, timers, idleness and fork.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "baton/channel.h"
#include "baton/scope.h"
#include "baton/serve.h"
#include "gmock/gmock.h"
#include "kernel_shim/clock.h"
#include "kernel_shim/epoll.h"
#include "runtime/base/check.h"
#include "tests/io/sockets.h"
#include "tests/support/confine.h"
#include "tests/support/threads.h"

namespace baton::internal {
namespace {

std::atomic<bool> slow_steps = false;

}  // namespace

void ChaosPoint() {
  if (slow_steps && kernel::Now() % 3 == 0) usleep(500);
}

}  // namespace baton::internal

namespace baton::test {
namespace {

TEST(Epoll, OnlyAWaitUsesUpAnInterrupt) {
  kernel::Epoll epoll;
  ASSERT_EQ(epoll.Open(), 0);
  std::array<kernel::Epoll::Event, 4> buffer;
  for (int round = 0; round < 2; ++round) {
    epoll.Interrupt();
    epoll.Interrupt();
    EXPECT_TRUE(epoll.Collect(buffer).value().empty());
    EXPECT_TRUE(epoll.Wait(buffer, -1).value().empty());
    const int64_t start = kernel::Now();
    epoll.Wait(buffer, 2'000'000);
    EXPECT_GE(kernel::Now() - start, 2'000'000);
  }
}

// Has a fiber wait for a socket while `hog` keeps the only slot busy.
void ExpectSocketServedBeside(void (*hog)(const std::atomic<bool>&)) {
  Start({.slots = 1});
  SocketPair pair = TcpPair();
  std::atomic<bool> served = false;
  auto reader = Spawn([&] { served = TryRead(pair.near).ok(); });
  AwaitWaiting(1);
  auto busy = Spawn([&] { hog(served); });
  Await([] { return GetStats().started >= 2; });
  Send(pair.far, "a");
  busy.Join();
  EXPECT_TRUE(served);
}

ISOLATED_TEST(Poller, RunsBesideEndlessHandoffs) {
  ExpectSocketServedBeside([](const std::atomic<bool>& served) {
    Channel<int> ball(0);
    auto partner = Spawn([&] {
      while (ball.Receive().ok()) {
      }
    });
    while (!served) ball.Send(1).IgnoreError();
  });
}

ISOLATED_TEST(Poller, RunsBesideAnEndlessLoop) {
  ExpectSocketServedBeside([](const std::atomic<bool>& served) {
    while (!served) {
    }
  });
}

ISOLATED_TEST(Poller, RunsBesideABlockedFiber) {
  ExpectSocketServedBeside([](const std::atomic<bool>& served) {
    Await([&] { return served.load(); });
  });
}

ISOLATED_TEST(Poller, RunsBesideEndlessYields) {
  ExpectSocketServedBeside([](const std::atomic<bool>& served) {
    while (!served) Yield();
  });
}

// `readers` fibers echo, and `others` fibers run `occupy`. That leaves no
// thread to wait in the poller, and must not make the limit rise.
void ExpectEchoesWithEveryThreadTaken(int slots, int readers, int others,
                                      void (*occupy)() = nullptr) {
  const auto body = [&] {
    Start({.slots = slots, .max_threads = readers + others});
    std::vector<SocketPair> pairs(readers);
    std::atomic<bool> done = false;
    Scope scope;
    for (SocketPair& pair : pairs) {
      pair = TcpPair();
      scope.Spawn([&] {
        while (Receive(pair.near, 1) == "a") Send(pair.near, "b");
      });
    }
    for (int i = 0; i < others; ++i) {
      scope.Spawn([&] {
        while (!done) occupy();
      });
    }
    Await([] { return GetStats().unstarted == 0; });
    for (int i = 0; i < 10; ++i) {
      for (SocketPair& pair : pairs) {
        AwaitWaiting(readers);
        Send(pair.far, "a");
        EXPECT_EQ(Receive(pair.far, 1), "b");
      }
    }
    EXPECT_EQ(GetStats().threads, readers + others);
    done = true;
  };
  EXPECT_EQ(Isolated(body), "");
}

TEST(Poller, ServesWithOneThread) {
  ExpectEchoesWithEveryThreadTaken(1, 1, 0);
  ExpectEchoesWithEveryThreadTaken(3, 1, 0);
}

// A watchdog must not count on a summons that is about to find no thread.
TEST(Poller, ServesWithOneThreadWhileSummonsesAreSlowToFail) {
  internal::slow_steps = true;
  for (int i = 0; i < 30; ++i) ExpectEchoesWithEveryThreadTaken(3, 1, 0);
  internal::slow_steps = false;
}

TEST(Poller, ServesWhileAllThreadsWaitBlockOrCompute) {
  ExpectEchoesWithEveryThreadTaken(2, 4, 0);
  ExpectEchoesWithEveryThreadTaken(2, 2, 2, [] { usleep(20000); });
  ExpectEchoesWithEveryThreadTaken(2, 2, 2, [] {});
}

TEST(Poller, LetsItsOneThreadRunHandlers) {
  const auto body = [] {
    Start({.slots = 2, .max_threads = 1});
    Socket listener = ListenLocally();
    const int fd = listener.fd();
    const auto address = listener.LocalAddress().value();
    const std::jthread server([&] {
      const auto echo = [](Socket& socket) {
        return socket.Write(Receive(socket, 1)).ok();
      };
      Serve(std::move(listener), [&] { return echo; }).IgnoreError();
    });
    for (int i = 0; i < 10; ++i) {
      Socket client = Socket::Connect(address).value();
      Send(client, "a");
      EXPECT_EQ(Receive(client, 1), "a");
    }
    EXPECT_EQ(GetStats().threads, 1);
    shutdown(fd, SHUT_RDWR);  // A plain thread cannot be cancelled.
  };
  EXPECT_EQ(Isolated(body), "");
}

ISOLATED_TEST(Poller, TimersAreNeitherEarlyNorRounded) {
  SocketPair pair = TcpPair();
  auto far_off = Spawn([&] { return TryRead(pair.near, kAges); });
  AwaitWaiting(1);
  // Were waits rounded up to a millisecond, not even the best would be less.
  const int64_t best = InFiber([] {
    int64_t least = kernel::kNever;
    for (int i = 0; i < 5000 && (i < 50 || least >= 900'000); ++i) {
      const int64_t start = kernel::Now();
      baton::SleepFor(absl::Microseconds(50));
      least = std::min(least, kernel::Now() - start);
    }
    return least;
  });
  EXPECT_GE(best, 50'000);
  EXPECT_LT(best, 900'000);
  Send(pair.far, "a");
  EXPECT_TRUE(far_off.Join().ok());
}

// Waits for a quiet tenth of a second. Start-up may fill the first; spinning
// would fill them all.
void ExpectNoSpinning() {
  Await([] {
    const int64_t before = kernel::ProcessCpuTime();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return kernel::ProcessCpuTime() - before < 20'000'000;
  });
}

ISOLATED_TEST(Poller, SleepsThoughSocketsAreHungUpOrUnread) {
  SocketPair ended = TcpPair();
  SocketPair reset = TcpPair();
  SocketPair unread = TcpPair();
  auto reader = Spawn([&] { return Receive(ended.near); });
  AwaitWaiting(1);
  ended.far.Close();
  Reset(reset.far);
  Send(unread.far, "a");
  EXPECT_EQ(reader.Join(), "");
  ExpectNoSpinning();
  Await([] {
    const int64_t sleeps = SleepsOfOtherThreads();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return SleepsOfOtherThreads() == sleeps;
  });
}

void ServeWithoutDescriptors() {
  Socket listener = ListenLocally();
  Socket client = Socket::Connect(listener.LocalAddress().value()).value();
  Send(client, "a");
  InFiber([] {});
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit none_free = {STDERR_FILENO + 1, limit.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none_free), 0);

  EXPECT_TRUE(absl::IsDeadlineExceeded(
      listener.Accept(absl::Milliseconds(1)).status()));
  auto server = Spawn([&] {
    return Serve(std::move(listener), [] {
      return [](Socket& socket) {
        Send(socket, Receive(socket, 1) + " served");
        return false;
      };
    });
  });
  ExpectNoSpinning();
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
  EXPECT_EQ(Receive(client), "a served");
}

TEST(Poller, AcceptWaitsOutAShortageOfDescriptors) {
  const std::string output = Isolated(ServeWithoutDescriptors);
  if (IsSkipped()) return;
  EXPECT_THAT(output, testing::HasSubstr("ulimit -n"));
  EXPECT_EQ(output.find("ulimit -n"), output.rfind("ulimit -n"));
}

ISOLATED_TEST(Poller, ServesAcrossShutdown) {
  SocketPair pair = TcpPair();
  for (int round = 0; round < 3; ++round) {
    ASSERT_TRUE(Shutdown().ok());
    const std::jthread writer([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      Send(pair.far, "a");
    });
    EXPECT_TRUE(TryRead(pair.near).ok());
  }
}

ISOLATED_TEST(Poller, AForkedChildCannotDisturbIt) {
  SocketPair pair = TcpPair();
  auto reader = Spawn([&] { return Receive(pair.near, 2); });
  AwaitWaiting(1);
  const pid_t child = fork();
  if (child == 0) {
    const int number = pair.near.fd();
    const bool refused =
        absl::IsFailedPrecondition(TryRead(pair.near)) &&
        absl::IsFailedPrecondition(pair.far.Write("no")) &&
        absl::IsFailedPrecondition(Socket::Listen("127.0.0.1:0").status()) &&
        absl::IsFailedPrecondition(Socket::Adopt(STDOUT_FILENO).status());
    pair = {};
    _exit(refused && fcntl(number, F_GETFD) < 0 ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  Send(pair.far, "ok");
  EXPECT_EQ(reader.Join(), "ok");
}

ISOLATED_TEST(Poller, AChildForkedAfterShutdownLeavesItToTheParent) {
  SocketPair pair = UnixPair();
  auto reader = Spawn([&] { return Receive(pair.near, 1); });
  AwaitWaiting(1);
  Send(pair.far, "a");
  EXPECT_EQ(reader.Join(), "a");
  ASSERT_EQ(Shutdown(), absl::OkStatus());
  Send(pair.far, "b");
  const pid_t child = fork();
  if (child == 0) {
    InFiber([] { baton::SleepFor(absl::Milliseconds(20)); });
    _exit(Shutdown().ok() ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(InFiber([&] { return Receive(pair.near, 1); }), "b");
}

ISOLATED_TEST(Poller, AClosedSocketLeavesTheSetThoughACopyLives) {
  SocketPair pair = UnixPair();
  const int number = pair.near.fd();
  const int copy = dup(number);
  pair.near.Close();
  CopyOnceFree(copy, number);
  Socket again = Socket::Adopt(number).value();
  auto reader = Spawn([&] { return Receive(again, 1); });
  AwaitWaiting(1);
  Send(pair.far, "a");
  EXPECT_EQ(reader.Join(), "a");
}

}  // namespace
}  // namespace baton::test
