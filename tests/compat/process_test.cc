// What baton's own threads, descriptors and signals do to the process.

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "baton/baton.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernel_shim/futex.h"
#include "runtime/io/errors.h"
#include "tests/io/sockets.h"
#include "tests/support/confine.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

namespace baton::test {
namespace {

using testing::HasSubstr;
using Cpus = std::vector<int>;

// Each has a thread, and none ends until all have run `first`.
void RunAllAtOnce(int count, absl::FunctionRef<void(int)> first) {
  WaitGroup all(count);
  Scope scope;
  for (int i = 0; i < count; ++i) {
    scope.Spawn([&, i] {
      first(i);
      all.Done();
      return all.Wait();
    });
  }
  EXPECT_EQ(scope.Join(), absl::OkStatus());
}

// Idle threads end after three seconds, and this test must wait for that.
ISOLATED_TEST(IdleThreads, OutliveTheirChildrenAndMayBeDetached) {
  if (kSanitizer) GTEST_SKIP() << "a sanitizer's locks do not survive fork";
  constexpr int kEach = 8;
  Start({.slots = 1});
  std::vector<pid_t> children(kEach);
  RunAllAtOnce(3 * kEach, [&](int i) {
    if (i >= 2 * kEach) pthread_detach(pthread_self());
    if (i >= kEach) return;
    const pid_t child = fork();
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      for (;;) pause();
    }
    children[i] = child;
  });
  Await([] { return GetStats().threads < kEach / 2; });
  // Besides those there are main, the spawner and the watchdog.
  Await([] { return ThreadIds().size() < kEach + kEach / 2 + 3; });
  for (const pid_t child : children) {
    kill(child, SIGTERM);
    int status = 0;
    waitpid(child, &status, 0);
    EXPECT_EQ(WTERMSIG(status), SIGTERM);
  }
}

ISOLATED_TEST(EndedThreads, AreReplacedAndTheirStacksFreed) {
  Start({.slots = 1, .max_threads = 4});
  void* frame = nullptr;
  for (int i = 0; i < 200; ++i) {
    EXPECT_THROW(InFiber([&] {
                   frame = __builtin_frame_address(0);
                   pthread_exit(nullptr);
                 }),
                 std::system_error);
  }
  Await([] { return GetStats().threads <= 4; });
  ASSERT_EQ(Shutdown(), absl::OkStatus());
  unsigned char resident = 0;
  const auto page = reinterpret_cast<uintptr_t>(frame) & -getpagesize();
  EXPECT_EQ(mincore(reinterpret_cast<void*>(page), 1, &resident), -1);
}

TEST(SignalStack, IsGuarded) {
  if (kSanitizer) GTEST_SKIP() << "the sanitizer handles faults";
  const Outcome outcome = RunChild([] {
    RunAllAtOnce(8, [](int) {});
    InFiber([] {
      stack_t stack;
      sigaltstack(nullptr, &stack);
      auto* const bottom = static_cast<volatile char*>(stack.ss_sp);
      bottom[0] = 1;
      std::fputs("usable", stderr);
      bottom[-1] = 1;
    });
  });
  EXPECT_EQ(outcome.signal, SIGSEGV);
  EXPECT_EQ(outcome.output, "usable");
}

// With one slot that two fibers never give up. Returns what baton said.
std::string WithoutQueuedSignals(Preemption preemption,
                                 absl::FunctionRef<bool()> until) {
  return Isolated([&] {
    static std::atomic<int> strays = 0;
    std::signal(SIGURG, [](int) { ++strays; });
    const rlimit none = {};
    setrlimit(RLIMIT_SIGPENDING, &none);
    Start({.slots = 1, .preemption = preemption});
    std::atomic<bool> done = false;
    const auto hog = [&] {
      while (!done) {
      }
    };
    const Fiber<> hogs[] = {Spawn(hog), Spawn(hog)};
    InFiber([&] {
      while (!until()) baton::SleepFor(absl::Milliseconds(1));
    });
    done = true;
    EXPECT_EQ(strays, 0);
  });
}

TEST(SignalQuota, WhenSpentLetsSignalsPreemptAndNoneStray) {
  if (kThreadSanitizer) GTEST_SKIP() << "ThreadSanitizer defers signals";
  EXPECT_EQ(WithoutQueuedSignals(Preemption::kSignal,
                                 [] { return GetStats().signals > 20; }),
            "");
}

TEST(SignalQuota, WhenSpentIsNamedAndTicksGiveWayToRetakes) {
  if (kThreadSanitizer) GTEST_SKIP() << "ThreadSanitizer defers signals";
  const std::string output = WithoutQueuedSignals(
      Preemption::kTick, [] { return lseek(STDERR_FILENO, 0, SEEK_END) > 0; });
  if (!IsSkipped()) {
    EXPECT_THAT(output, HasSubstr("RLIMIT_SIGPENDING"));
  }
}

#define NEED_TWO_CPUS() \
  if (CpusOf().size() < 2) GTEST_SKIP() << "it needs two CPUs"

ISOLATED_TEST(Pins, OfTheFirstSpawnersThreadDoNotConfineFibers) {
  NEED_TWO_CPUS();
  const Cpus cpus = CpusOf();
  std::thread([&] {
    SetCpus(0, {cpus[0]});
    InFiber([&] {
      const BlockingRegion region;
      EXPECT_EQ(CpusOf(), cpus);
    });
    EXPECT_EQ(CpusOf(), Cpus{cpus[0]});
  }).join();
}

ISOLATED_TEST(Pins, OfInitsThreadDo) {
  NEED_TWO_CPUS();
  const Cpus one = {CpusOf()[0]};
  std::thread([&] {
    SetCpus(0, one);
    Start();
  }).join();
  InFiber([&] {
    const BlockingRegion region;
    EXPECT_EQ(CpusOf(), one);
  });
}

ISOLATED_TEST(Pins, ComeBackAfterBeingResetFromOutside) {
  NEED_TWO_CPUS();
  const Cpus cpus = CpusOf();
  Start({.slots = 1, .time_slice = kAges, .pinning = Pinning::kOn});
  InFiber([&] {
    for (int round = 0; round < 2; ++round) {
      // As `taskset -a`. With no wait there is no retake to set them again.
      const NoPreempt keep_slot;
      for (const pid_t thread : ThreadIds()) SetCpus(thread, cpus);
      while (CpusOf().size() != 1) Yield();
    }
  });
  Await([&] {
    InFiber([] {});
    return std::ranges::any_of(ThreadIds(), [](pid_t thread) {
      return ThreadStatus(thread, "Name") == "baton-watchdog" &&
             CpusOf(thread).size() == 1;
    });
  });
}

ISOLATED_TEST(Pins, AreShedByANewThreadWhateverItCallsItself) {
  NEED_TWO_CPUS();
  const Cpus cpus = CpusOf();
  const int64_t slice = KernelSliceOf(0);
  if (slice == 0) GTEST_SKIP() << "before Linux 6.12 only its name tells";
  Start({.pinning = Pinning::kOn});
  InFiber([&] {
    std::thread([&] {
      pthread_setname_np(pthread_self(), "library");
      Await([&] { return CpusOf() == cpus && KernelSliceOf(0) == slice; });
      EXPECT_EQ(ThreadStatus(gettid(), "Name"), "library");
    }).join();
  });
}

ISOLATED_TEST(Pins, AreUnseenByFibersThatSeldomSwitch) {
  NEED_TWO_CPUS();
  const Cpus cpus = CpusOf();
  for (int i = 0; i < 10; ++i) {
    InFiber([&] {
      EXPECT_EQ(CpusOf(), cpus);
      baton::SleepFor(absl::Milliseconds(2));
      std::thread([&] { EXPECT_EQ(CpusOf(), cpus); }).join();
    });
    usleep(2000);
  }
}

ISOLATED_TEST(Pins, ThatANewThreadChoosesStay) {
  NEED_TWO_CPUS();
  const int64_t slice = KernelSliceOf(0);
  InFiber([&] {
    std::thread([&] {
      const Cpus one = {CpusOf()[0]};
      SetCpus(0, one);
      Await([&] {
        return ThreadStatus(gettid(), "Name") != "baton-fiber" &&
               KernelSliceOf(0) == slice;
      });
      EXPECT_EQ(CpusOf(), one);
    }).join();
  });
}

ISOLATED_TEST(FutexHash, OfAProcessWithThreadsGrowsOnlyOnceFibersCrowdIt) {
  std::thread([] {}).join();
  const int before = kernel::FutexHashSize();
  if (before == 0) GTEST_SKIP() << "no private futex hash";
  Start({.slots = 1, .max_threads = 2000});
  EXPECT_LT(kernel::FutexHashSize(), 4000);
  RunAllAtOnce(100, [](int) {});
  Await([] { return kernel::FutexHashSize() >= 4000; });
}

ISOLATED_TEST(Descriptors, OfBatonsAreNeverStandardStreams) {
  const int output = dup(STDOUT_FILENO);
  for (int fd = 0; fd < 3; ++fd) close(fd);
  SocketPair pair = TcpPair();
  const int lowest = std::min(pair.near.fd(), pair.far.fd());
  for (int fd = 0; fd < 3; ++fd) dup2(output, fd);
  EXPECT_GT(lowest, 2);
  auto reader = Spawn([&] { return Receive(pair.near, 1); });
  AwaitWaiting(1);
  Send(pair.far, "a");
  EXPECT_EQ(reader.Join(), "a");
}

// The program closes everything, and takes the numbers for itself.
std::vector<int> ReplaceDescriptors(int (*make)()) {
  std::vector<int> files;
  const int made = fcntl(make(), F_DUPFD, 100);
  for (int fd = 3; fd < 20; ++fd) files.push_back(dup2(made, fd));
  return files;
}

int MakeFile() { return memfd_create("file", 0); }

// With an event ready, which is not one of baton's.
int MakeEpollSet() {
  const int set = epoll_create1(0);
  epoll_event event = {.events = EPOLLIN, .data = {.u64 = 123'456'789}};
  epoll_ctl(set, EPOLL_CTL_ADD, fcntl(eventfd(1, 0), F_DUPFD, 50), &event);
  return set;
}

void ExpectUntouched(const std::vector<int>& files) {
  for (const int fd : files) EXPECT_EQ(lseek(fd, 0, SEEK_END), 0) << fd;
}

TEST(Descriptors, MayAllBeClosedAfterShutdown) {
  EXPECT_EQ(Isolated([] {
              TcpPair();
              ASSERT_EQ(Shutdown(), absl::OkStatus());
              const std::vector<int> files = ReplaceDescriptors(MakeFile);
              SocketPair pair = TcpPair();
              auto reader = Spawn([&] { return Receive(pair.near, 1); });
              AwaitWaiting(1);
              Send(pair.far, "a");
              EXPECT_EQ(reader.Join(), "a");
              ExpectUntouched(files);
            }),
            "");
}

TEST(Descriptors, ASocketDoesNotCloseTheNextOwnerOfItsNumber) {
  const std::string output = Isolated([] {
    Socket socket = ListenLocally();
    const int file = dup2(MakeFile(), socket.fd());
    socket.Close();
    ExpectUntouched({file});
  });
  EXPECT_THAT(output, HasSubstr("closed a Socket's file descriptor"));
}

TEST(Descriptors, AnEpollSetThatIsLostIsReportedAndEndsEveryWait) {
  if (kThreadSanitizer) GTEST_SKIP() << "the program races with baton";
  for (const auto make : {MakeFile, MakeEpollSet}) {
    const std::string output = InChild([&] {
      Start({.slots = 1});
      SocketPair pair = UnixPair();
      const int near = fcntl(pair.near.fd(), F_DUPFD, 200);
      const int far = fcntl(pair.far.fd(), F_DUPFD, 200);
      Socket idle = ListenLocally();
      auto waiter = Spawn([&] { return idle.Accept().status(); });
      AwaitWaiting(1);
      const std::vector<int> files = ReplaceDescriptors(make);
      // Brings back any thread that is still in the old set.
      ASSERT_EQ(write(far, "a", 1), 1);
      EXPECT_THAT(waiter.Join().ToString(), HasSubstr("epoll"));
      EXPECT_THAT(Socket::Adopt(near).status().ToString(), HasSubstr("epoll"));
      EXPECT_THAT(Shutdown().ToString(), HasSubstr("epoll"));
      EXPECT_EQ(InFiber([] { return 7; }), 7);
      pair = {};
      ExpectUntouched(files);
    });
    EXPECT_THAT(output, testing::MatchesRegex("baton: [^\n]*epoll[^\n]*\n"));
  }
}

TEST(SocketErrors, OfTheKernelsNeverMeanCancelledLateOrClosed) {
  for (int error = 1; error <= EHWPOISON; ++error) {
    const absl::Status status = internal::ErrnoStatus(error, "read");
    EXPECT_FALSE(status.ok() || absl::IsCancelled(status) ||
                 absl::IsDeadlineExceeded(status) ||
                 absl::IsFailedPrecondition(status))
        << status;
  }
}

ISOLATED_TEST(SocketErrors, ABrokenOrDeadConnectionIsUnavailable) {
  SocketPair pair = UnixPair();
  pair.far.Close();
  EXPECT_TRUE(absl::IsUnavailable(pair.near.Write("a")));

  const Socket listener = ListenLocally();
  EXPECT_TRUE(absl::IsAlreadyExists(
      Socket::Listen(listener.LocalAddress().value()).status()));

  // The peer never reads, so the kernel gives up on the connection.
  pair = TcpPair();
  const int milliseconds = 1;
  setsockopt(pair.near.fd(), IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds,
             sizeof milliseconds);
  const absl::Status status = pair.near.Write(Flood());
  EXPECT_TRUE(absl::IsUnavailable(status)) << status;
  EXPECT_THAT(status.ToString(), HasSubstr("timed out"));
}

TEST(SocketErrors, AcceptWaitsWhileTheKernelForbidsIt) {
  const std::string output = Isolated([] {
    SKIP_UNLESS_OK(Refuse("accept4", EPERM));
    EXPECT_TRUE(absl::IsDeadlineExceeded(
        ListenLocally().Accept(absl::Milliseconds(30)).status()));
  });
  if (!IsSkipped()) {
    EXPECT_THAT(output, testing::MatchesRegex("baton: [^\n]*not permitted\n"));
  }
}

ISOLATED_TEST(Deadlines, OfAFiberStopASeriesOfCallsThatNeedNotWait) {
  SocketPair pair = UnixPair();
  const Deadline passed = absl::ZeroDuration();
  EXPECT_EQ(pair.near.Write("a", passed), absl::OkStatus());
  const auto series = [&] {
    absl::Status status;
    while (status.ok()) {
      status = pair.near.Write("a");
      status.Update(TryRead(pair.far));
    }
    return status;
  };
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      Spawn({.deadline = absl::Milliseconds(10)}, series).Join()));
}

}  // namespace
}  // namespace baton::test
