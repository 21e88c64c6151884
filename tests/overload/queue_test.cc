// QueueWait, Overloaded, queue_target and the figures, on the real scheduler.
// Sleeps here only make waits long, so a slow machine changes no outcome.

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <numeric>
#include <string>
#include <system_error>
#include <vector>

#include "baton/baton.h"
#include "gmock/gmock.h"
#include "kernel_shim/tcp.h"
#include "runtime/task/group.h"
#include "tests/io/sockets.h"

namespace baton::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr absl::Duration kPause = absl::Milliseconds(20);

void Pause() { absl::SleepFor(kPause); }
absl::Duration OwnWait() { return QueueWait(); }

uint64_t Count(const QueueWaitHistogram& waits) {
  return std::accumulate(waits.counts.begin(), waits.counts.end(), uint64_t{0});
}

ISOLATED_TEST(Waits, CountFromTheSpawnAndThenStandStill) {
  StartInOrder();
  EXPECT_EQ(QueueWait(), absl::ZeroDuration());
  EXPECT_FALSE(Overloaded());
  InFiber([] {
    const absl::Duration own = QueueWait();
    const absl::Time start = absl::Now();
    Fiber<absl::Duration> child = Spawn(OwnWait);
    Scope scope;
    scope.Spawn([] { EXPECT_GE(QueueWait(), kPause); });
    Burn(kPause);
    const absl::Duration wait = child.Join();
    EXPECT_GE(wait, kPause);
    EXPECT_LE(wait, absl::Now() - start);
    EXPECT_TRUE(scope.Join().ok());
    EXPECT_EQ(QueueWait(), own);
    EXPECT_FALSE(Overloaded());
  });
}

// Keeps an executor's only place taken.
struct Stuck {
  explicit Stuck(const ExecutorOptions& options) : executor(options) {
    EXPECT_TRUE(executor.Schedule([this] { return go.Wait(); }).ok());
    Await([this] { return Count(executor.GetStats().queue_wait) == 1; });
  }
  ~Stuck() { go.Notify(); }

  Notification go;
  Executor executor;
};

ISOLATED_TEST(Executors, StatsCountEachTask) {
  Stuck stuck({.max_concurrency = 1, .max_queued = 3});
  Executor& executor = stuck.executor;
  std::future<absl::Duration> wait = executor.Submit(OwnWait);
  for (int i = 0; i < 4; ++i) EXPECT_EQ(executor.Schedule([] {}).ok(), i < 2);
  ExecutorStats stats = executor.GetStats();
  EXPECT_EQ(stats.running, 1);
  EXPECT_EQ(stats.queued, 3);
  Pause();
  stuck.go.Notify();
  EXPECT_GE(wait.get(), kPause);
  EXPECT_TRUE(executor.Drain().ok());
  stats = executor.GetStats();
  EXPECT_EQ(stats.running + stats.queued, 0);
  EXPECT_EQ(stats.accepted, 4);
  EXPECT_EQ(stats.refused, 2);
  EXPECT_EQ(Count(stats.queue_wait), 4);
  EXPECT_GE(stats.queue_wait.sum, 3 * kPause);
}

ISOLATED_TEST(Executors, StatsAddUpAcrossShards) {
  constexpr int kEach = 2000;
  Notification go;
  Executor executor({.max_concurrency = 40});
  Scope feeders;
  for (int i = 0; i < 4; ++i) {
    feeders.Spawn([&] {
      for (int j = 1; j <= kEach; ++j) {
        EXPECT_TRUE(executor.Schedule([] {}).ok());
        if (j % 100 == 0) {
          EXPECT_LE(executor.GetStats().running, 40);
        }
      }
    });
  }
  EXPECT_TRUE(feeders.Join().ok());
  EXPECT_TRUE(executor.Drain().ok());
  for (int i = 0; i < 50; ++i)
    EXPECT_TRUE(executor.Schedule([&] { return go.Wait(); }).ok());
  AwaitWaiting(40);
  const ExecutorStats stats = executor.GetStats();
  go.Notify();
  EXPECT_EQ(stats.running, 40);
  EXPECT_EQ(stats.queued, 10);
  EXPECT_EQ(stats.accepted, 4 * kEach + 50);
}

ISOLATED_TEST(Executors, RefuseWhileOverloadedAndRunWhatTheyAccepted) {
  Stuck stuck({.max_concurrency = 1, .queue_target = kPause / 20});
  Executor& executor = stuck.executor;
  std::future<int> accepted = executor.Submit([] { return 7; });
  Pause();
  auto task = [kept = std::make_unique<int>()] { return kept != nullptr; };
  const absl::Status refusal = executor.Schedule(std::move(task));
  EXPECT_TRUE(absl::IsResourceExhausted(refusal));
  EXPECT_THAT(refusal.message(), HasSubstr("queue_target"));
  EXPECT_TRUE(task());  // NOLINT(bugprone-use-after-move)
  EXPECT_THROW(executor.Submit([] {}).get(), std::system_error);
  stuck.go.Notify();
  EXPECT_EQ(accepted.get(), 7);
  EXPECT_TRUE(executor.Schedule([] {}).ok());
  EXPECT_EQ(executor.GetStats().refused, 2);
}

ISOLATED_TEST(Executors, TasksAreOverloadedOnlyOnceTheQueueHasStood) {
  Start({.slots = 1});
  for (const absl::Duration target :
       {kPause / 20, absl::ZeroDuration(), kAges}) {
    Executor executor({.max_concurrency = 1, .queue_target = target});
    std::vector<bool> overloaded;
    InFiber([&] {
      const NoPreempt all_at_once;
      for (int i = 0; i < 4; ++i) {
        executor
            .Schedule([&] {
              overloaded.push_back(Overloaded());
              EXPECT_FALSE(InFiber([] { return Overloaded(); }));
              Pause();
            })
            .IgnoreError();
      }
    });
    EXPECT_TRUE(executor.Drain().ok());
    EXPECT_FALSE(overloaded.front());
    EXPECT_EQ(overloaded.back(),
              target == kPause / 20 && overloaded.size() > 2);
  }
}

InheritedLocal<int> request_id;

// Its handler reads a byte, and replies with what `answer` makes of it.
class Server {
 public:
  Server(const ServeOptions& options,
         absl::AnyInvocable<char(char) const> answer)
      : answer_(std::move(answer)) {
    Socket listener = ListenLocally();
    address_ = listener.LocalAddress().value();
    fiber_ = Spawn([this, options, listener = std::move(listener)]() mutable {
      *request_id = 1;
      const auto handler = [this](Socket& socket) {
        EXPECT_EQ(std::exchange(*request_id, 2), 0);
        const std::string request = Receive(socket, 1);
        return !request.empty() &&
               socket.Write(std::string(1, answer_(request[0]))).ok();
      };
      const auto per_connection = [&] {
        EXPECT_TRUE(options.priority == Priority::kInherit ||
                    internal::CurrentPriority() == options.priority);
        return handler;
      };
      const Priority own = internal::CurrentPriority();
      absl::Status status = Serve(std::move(listener), per_connection, options);
      EXPECT_EQ(internal::CurrentPriority(), own);
      return status;
    });
  }

  Socket Request(std::string_view text) const {
    Socket socket = Socket::Connect(address_).value();
    Send(socket, text);
    return socket;
  }

 private:
  const absl::AnyInvocable<char(char) const> answer_;
  std::string address_;
  Fiber<absl::Status> fiber_;
};

// The kernel begins to stamp packets a moment after it is first asked to.
class Stamping {
 public:
  Stamping() {
    kernel::StampArrivals(listener_.fd());
    Socket near = Socket::Connect(listener_.LocalAddress().value()).value();
    Socket far = listener_.Accept().value();
    Await([&] {
      Send(near, "a");
      EXPECT_TRUE(Select({far.OnReadable()}).ok());
      const bool stamped = kernel::UnreadAge(far.fd()) > 0;
      EXPECT_EQ(Receive(far, 1), "a");
      return stamped;
    });
  }

 private:
  Socket listener_ = ListenLocally();
};

ISOLATED_TEST(Serves, TheWaitIncludesTimeInTheKernel) {
  const Stamping stamping;
  const Server server({.max_connections = 1}, [](char request) {
    if (request == 's') Pause();
    return QueueWait() >= kPause ? 'L' : '.';
  });
  // In the socket's buffer, behind another request.
  Socket first = server.Request("sa");
  EXPECT_EQ(Receive(first, 2)[1], 'L');
  // In the listener's backlog.
  Socket second = server.Request("a");
  Pause();
  first.Close();
  EXPECT_EQ(Receive(second, 1), "L");
}

ISOLATED_TEST(Serves, TimingLeavesAResetForTheHandlerToFind) {
  SocketPair pair = TcpPair();
  Reset(pair.near);
  EXPECT_TRUE(Select({pair.far.OnReadable()}).ok());
  EXPECT_EQ(kernel::UnreadAge(pair.far.fd()), 0);
  EXPECT_THAT(TryRead(pair.far).message(), HasSubstr("reset"));
}

ISOLATED_TEST(Serves, HandlersAreToldOfOverloadAndNothingIsDropped) {
  Start({.slots = 1});
  const Stamping stamping;
  const Server server({.queue_target = kPause / 20}, [](char request) {
    if (request == 's') Pause();
    return Overloaded() ? 'O' : '.';
  });
  Socket client = server.Request("sssa");
  const std::string replies = Receive(client, 4);
  EXPECT_EQ(replies.front(), '.');
  EXPECT_EQ(replies.substr(2), "OO");
  // Once it has been calm for an interval, one late request is a burst again.
  absl::SleepFor(2 * kPause);
  Send(client, "a");
  EXPECT_EQ(Receive(client, 1), ".");
}

ISOLATED_TEST(Serves, HandlersHaveTheirServersNameAndClass) {
  const auto answer = [](char) {
    EXPECT_STREQ(internal::CurrentTask()->name, "health");
    return internal::CurrentPriority() == Priority::kHigh ? 'H' : '.';
  };
  const auto expect_high = [&](Priority priority) {
    const Server server({.priority = priority, .name = "health"}, answer);
    Socket client = server.Request("aa");
    EXPECT_EQ(Receive(client, 2), "HH");
  };
  expect_high(Priority::kHigh);
  Spawn({.priority = Priority::kHigh}, [&] {
    expect_high(Priority::kInherit);
  }).Join();
}

// With two executors that share a name, one whose name is hard to write, one
// with none, and a server.
std::string BusyMetrics() {
  const Stuck one({.max_concurrency = 1, .name = "pool"});
  Stuck two({.max_concurrency = 1, .max_queued = 1, .name = "pool"});
  for (int i = 0; i < 3; ++i) two.executor.Schedule([] {}).IgnoreError();
  const Executor odd({.name = "\"\\\n\x1b\xc2\x9b\xff\xed\xa0\x80é€😀\xe2\x82"});
  const Stuck unnamed({});
  const Server server({.name = "api"}, [](char request) { return request; });
  Socket client = server.Request("a");
  EXPECT_EQ(Receive(client, 1), "a");
  return PrometheusText();
}

ISOLATED_TEST(Metrics, CoverTheRuntimeAndWhatHasAName) {
  EXPECT_THAT(PrometheusText(), HasSubstr("\nbaton_slots 0\n"));
  const std::string text = BusyMetrics();
  for (const char* line :
       {R"(baton_executor_running{name="pool"} 2)",
        R"(baton_executor_queued{name="pool"} 1)",
        R"(baton_executor_accepted_total{name="pool"} 3)",
        R"(baton_executor_refused_total{name="pool"} 2)",
        R"(baton_executor_queue_wait_seconds_bucket{name="pool",le="+Inf"} 2)",
        R"(baton_executor_queued{name="\"\\\n������é€😀��"} 0)",
        R"(baton_serve_connections{name="api"} 1)",
        R"(baton_serve_queue_wait_seconds_count{name="api"} 1)"}) {
    EXPECT_THAT(text, HasSubstr(std::string("\n") + line + "\n"));
  }
  EXPECT_THAT(text, Not(HasSubstr("name=\"\"")));
  EXPECT_THAT(PrometheusText(), Not(HasSubstr("name=")));
}

ISOLATED_TEST(Metrics, PromtoolAcceptsThem) {
  if (std::getenv("PROMTOOL") == nullptr) {
    GTEST_SKIP() << "PROMTOOL does not name a promtool";
  }
  const std::string text = BusyMetrics();
  FILE* promtool = popen("\"$PROMTOOL\" check metrics", "w");
  ASSERT_NE(promtool, nullptr);
  std::fputs(text.c_str(), promtool);
  EXPECT_EQ(pclose(promtool), 0);
}

}  // namespace
}  // namespace baton::test
