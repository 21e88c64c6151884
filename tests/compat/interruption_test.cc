// System calls, signals and faults, on threads and on fibers.

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <vector>

#include "gtest/gtest.h"
#include "tests/compat/blocked.h"
#include "tests/compat/differential.h"
#include "tests/support/runtime.h"

namespace baton::test {
namespace {

constexpr ssize_t kLarge = 4 << 20;

void Handle(int signal, void (*handler)(int), int flags = 0) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = flags;
  sigaction(signal, &action, nullptr);
}

sigset_t Only(int signal) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  return set;
}

TEST(SystemCalls, LargeCopiesAreWhole) {
  ExpectAlike(
      [](Crew& crew) {
        std::atomic<int> whole = 0;
        crew.Run(3, [&](int) {
          std::vector<char> data(kLarge);
          const int from = memfd_create("from", 0);
          const int to = memfd_create("to", 0);
          off_t sent = 0, copied = 0;
          whole += getrandom(data.data(), kLarge, 0) == kLarge;
          whole += read(open("/dev/urandom", O_RDONLY), data.data(), kLarge) ==
                   kLarge;
          whole += write(from, data.data(), kLarge) == kLarge;
          whole += sendfile(to, from, &sent, kLarge) == kLarge;
          whole += copy_file_range(from, &copied, to, {}, kLarge, 0) == kLarge;
        });
        Say("whole", whole);
      },
      "whole 15;");
}

TEST(SystemCalls, ALargeWriteToAPipeWaitsForItsReader) {
  ExpectAlike(
      [](Crew& crew) {
        const Pipe pipe;
        std::vector<char> out(kLarge), in(kLarge);
        ssize_t written = 0, received = 0;
        crew.Go([&] { written = write(pipe.ends[1], out.data(), kLarge); });
        crew.Go([&] {
          while (received < kLarge) {
            received += read(pipe.ends[0], in.data(), kLarge);
          }
        });
        crew.Join();
        Say("whole", written == kLarge);
      },
      "whole 1;");
}

TEST(SystemCalls, SleepsAreNotInterrupted) {
  ExpectAlike(
      [](Crew& crew) {
        std::atomic<int> interrupted = 0;
        crew.Run(4, [&](int) {
          const timespec moment = {.tv_nsec = 200'000};
          const sigset_t never_sent = Only(SIGUSR1);
          for (int i = 0; i < 15; ++i) {
            Burn(absl::Milliseconds(1));
            interrupted += nanosleep(&moment, nullptr) != 0;
            interrupted += ppoll(nullptr, 0, &moment, nullptr) != 0;
            sigtimedwait(&never_sent, nullptr, &moment);
            interrupted += errno != EAGAIN;
          }
        });
        Say("interrupted", interrupted);
      },
      "interrupted 0;");
}

TEST(SystemCalls, TheProgramsSignalInterruptsOrRestartsThem) {
  if (kThreadSanitizer) GTEST_SKIP() << "ThreadSanitizer defers signals";
  ExpectAlike(
      [](Crew& crew) {
        static std::atomic<pid_t> handled_on;
        for (const int flags : {0, SA_RESTART}) {
          handled_on = 0;
          Handle(
              SIGUSR1, [](int) { handled_on = gettid(); }, flags);
          const Pipe pipe;
          Target reader;
          crew.Go([&] {
            reader.Enter();
            Say(pipe.Get() == 1 ? "read;" : errno == EINTR ? "EINTR;" : "?");
          });
          reader.AwaitSleep();
          pthread_kill(reader.thread, SIGUSR1);
          Await([&] { return handled_on == reader.tid; });
          pipe.Put();
          crew.Join();
        }
      },
      "EINTR;read;");
}

TEST(Signals, AMaskHoldsAcrossWaitsAndIsTheTasksOwn) {
  ExpectAlike(
      [](Crew& crew) {
        static thread_local int handled = 0;
        Handle(SIGUSR1, [](int) { ++handled; });
        std::atomic<int> right = 0;
        crew.Run(6, [&](int i) {
          const sigset_t set = Only(SIGUSR1);
          const int blocks = i % 2;
          handled = 0;
          if (blocks) pthread_sigmask(SIG_BLOCK, &set, nullptr);
          Crew::Stir();
          raise(SIGUSR1);
          Crew::Stir();
          right += handled == 1 - blocks;
          pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
          right += handled == 1;
        });
        Say("right", right);
      },
      "right 12;");
}

TEST(Signals, OneThatAllBlockWaitsForSigwait) {
  ExpectAlike(
      [](Crew& crew) {
        const sigset_t set = Only(SIGTERM);
        pthread_sigmask(SIG_BLOCK, &set, nullptr);
        crew.Run(4, [](int) { Crew::Stir(); });
        kill(getpid(), SIGTERM);
        crew.Run(1, [&](int) { Say("got", sigwaitinfo(&set, nullptr)); });
      },
      "got 15;");
}

TEST(Signals, AHandlerInterruptsNoWaitOfBatons) {
  ExpectAlike(
      [](Crew& crew) {
        Handle(SIGUSR1, [](int) {});
        Target sleeper;
        std::atomic<bool> woke = false, signalled = false;
        crew.Go([&] {
          sleeper.Enter();
          const Deadline end = absl::Milliseconds(10);
          baton::SleepFor(end.Remaining());
          Say("slept in full", end.Remaining() == absl::ZeroDuration());
          woke = true;
          Await([&] { return signalled.load(); });
        });
        sleeper.AwaitSleep();
        Await([&] { return pthread_kill(sleeper.thread, SIGUSR1) || woke; });
        signalled = true;
        crew.Join();
      },
      "slept in full 1;");
}

[[gnu::noinline]] void UseStack(int64_t bytes) {
  volatile char frame[1024] = {};
  if (bytes > 0) UseStack(bytes - 1024);
  frame[0] = frame[1];
}

bool OnSignalStack() {
  stack_t stack;
  sigaltstack(nullptr, &stack);
  return (stack.ss_flags & SS_ONSTACK) != 0;
}

char* page = nullptr;

// It needs more than any signal stack has.
void GreedyHandler(int) {
  UseStack(512 << 10);
  Say("on a signal stack", OnSignalStack());
  mprotect(page, 1, PROT_WRITE);
}

void Fault() {
  page = static_cast<char*>(
      mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  *static_cast<volatile char*>(page) = 1;
}

class Faults : public testing::Test {
  void SetUp() override {
    if (kSanitizer) GTEST_SKIP() << "the sanitizer handles faults";
  }
};

TEST_F(Faults, AHandlerHasTheThreadsStack) {
  ExpectAlike(
      [](Crew& crew) {
        Handle(SIGSEGV, GreedyHandler);
        for (int i = 0; i < 2; ++i) crew.Run(1, [](int) { Fault(); });
      },
      "on a signal stack 0;on a signal stack 0;");
}

TEST_F(Faults, AlsoForASentSignalAndOnAPlainThreadWithASignalStack) {
  ExpectAlike(
      [](Crew& crew) {
        static char small[32 << 10];
        const stack_t stack = {.ss_sp = small, .ss_size = sizeof small};
        sigaltstack(&stack, nullptr);
        Handle(SIGSEGV, GreedyHandler, SA_NODEFER);
        crew.Run(1, [](int) {});
        raise(SIGSEGV);
      },
      "on a signal stack 0;");
}

TEST_F(Faults, AOneShotHandlerRunsOnceAndTheFaultKills) {
  ExpectAlike(
      [](Crew& crew) {
        Handle(
            SIGSEGV, [](int) { Say("on a signal stack", OnSignalStack()); },
            SA_RESETHAND);
        crew.Run(1, [](int) { Fault(); });
      },
      "on a signal stack 0;", SIGSEGV);
}

TEST_F(Faults, AHandlerMayLeaveByLongjmp) {
  ExpectAlike(
      [](Crew& crew) {
        static thread_local sigjmp_buf escape;
        Handle(SIGSEGV, [](int) { siglongjmp(escape, 1); });
        std::atomic<int> escapes = 0;
        for (int i = 0; i < 4; ++i) {
          crew.Run(1, [&](int) {
            if (sigsetjmp(escape, 1) == 0) return Fault();
            ++escapes;
            Crew::Stir();
          });
        }
        Say("escapes", escapes);
      },
      "escapes 4;");
}

}  // namespace
}  // namespace baton::test
