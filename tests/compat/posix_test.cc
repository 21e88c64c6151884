// Programs that use the kernel and libc, on threads and on fibers.

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cfenv>
#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "baton/socket.h"
#include "gtest/gtest.h"
#include "tests/compat/differential.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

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

// A task's thread, for others to signal.
struct Target {
  void Enter() {
    thread = pthread_self();
    tid = gettid();
  }
  // Until it is in the kernel.
  void AwaitSleep() const {
    Await([&] { return tid != 0 && ThreadStatus(tid, "State")[0] == 'S'; });
  }

  pthread_t thread = {};
  std::atomic<pid_t> tid = 0;
};

struct Pipe {
  Pipe() { EXPECT_EQ(pipe2(ends, O_CLOEXEC), 0); }
  ssize_t Get() const {
    char byte = 0;
    return read(ends[0], &byte, 1);
  }
  void Put() const { EXPECT_EQ(write(ends[1], "x", 1), 1); }

  int ends[2] = {};
};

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

int StatusOf(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return WEXITSTATUS(status);
}

// Has a new program print what it has inherited.
std::string Heritage() {
  const int output = memfd_create("output", MFD_CLOEXEC);
  const pid_t child = fork();
  if (child == 0) {
    dup2(output, STDOUT_FILENO);
    execl("/bin/sh", "sh", "-c",
          "ls /proc/self/fd; exec grep -E '^(SigBlk|SigIgn|Cpus_allowed):' "
          "/proc/self/status",
          nullptr);
    _exit(1);
  }
  EXPECT_EQ(StatusOf(child), 0);
  std::string text(lseek(output, 0, SEEK_END), ' ');
  EXPECT_GT(pread(output, text.data(), text.size(), 0), 0);
  return text;
}

TEST(Processes, ForkAndExecPassOnNothingOfBatons) {
  if (kSanitizer) GTEST_SKIP() << "a sanitizer's locks do not survive fork";
  ExpectAlike(
      [](Crew& crew) {
        // glibc handles a signal of its own once there has been a thread.
        std::string expected;
        std::thread([&] { expected = Heritage(); }).join();
        crew.Run(3, [&](int) {
          const Socket listener = Socket::Listen("127.0.0.1:0").value();
          Crew::Stir();
          EXPECT_EQ(Heritage(), expected);
        });
        crew.Run(
            1, [](int) { Say("system", WEXITSTATUS(std::system("exit 3"))); });
      },
      "system 3;");
}

TEST(Processes, ExecFromATaskReplacesTheProcess) {
  ExpectAlike(
      [](Crew& crew) {
        crew.Go([] { Burn(kAges); });
        crew.Run(1, [](int) {
          Crew::Stir();
          execl("/bin/sh", "sh", "-c", "printf replaced", nullptr);
        });
      },
      "replaced");
}

// glibc has every thread change its ids, by a signal.
TEST(Processes, SetuidInATaskReachesAllThreads) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can change user";
  if (kSanitizer) GTEST_SKIP() << "the sanitizer's own thread is left behind";
  ExpectAlike(
      [](Crew& crew) {
        constexpr uid_t kNobody = 65534;
        std::atomic<bool> changed = false;
        std::atomic<int> nobodies = 0;
        crew.Run(6, [&](int i) {
          Crew::Stir();
          if (i == 0) {
            Say("setuid", setuid(kNobody));
            changed = true;
          }
          while (!changed) i % 2 ? Crew::Stir() : (void)usleep(500);
          nobodies += getuid() == kNobody;
        });
        crew.Run(20, [&](int) {
          usleep(1000);
          nobodies += getuid() == kNobody;
        });
        Say("nobodies", nobodies);
        for (const pid_t thread : ThreadIds()) {
          if (ThreadStatus(thread, "Uid").starts_with('0')) Say("root is left");
        }
      },
      "setuid 0;nobodies 26;");
}

struct Farewell {
  ~Farewell() { Say("unwound;"); }
};

TEST(Ending, PthreadExitUnwindsOneTaskAndOthersGoOn) {
  ExpectAlike(
      [](Crew& crew) {
        for (int i = 0; i < 3; ++i) {
          crew.Run(1, [](int) {
            const Farewell farewell;
            Crew::Stir();
            pthread_exit(nullptr);
          });
        }
        std::atomic<int> later = 0;
        crew.Run(10, [&](int) { ++later; });
        Say("later", later);
      },
      "unwound;unwound;unwound;later 10;");
}

TEST(Ending, PthreadCancelEndsABlockedRead) {
  if (kSanitizer) GTEST_SKIP() << "sanitizers lose track of cancelled threads";
  ExpectAlike(
      [](Crew& crew) {
        const Pipe pipe;
        Target reader;
        crew.Go([&] {
          const Farewell farewell;
          reader.Enter();
          Say("read", pipe.Get());
        });
        reader.AwaitSleep();
        pthread_cancel(reader.thread);
        crew.Join();
        crew.Run(1, [](int) { Say("later;"); });
      },
      "unwound;later;");
}

TEST(Ending, ARobustMutexLearnsOfAnOwnerThatExits) {
  if (kThreadSanitizer) GTEST_SKIP() << "ThreadSanitizer sees a double lock";
  ExpectAlike(
      [](Crew& crew) {
        pthread_mutexattr_t robust;
        pthread_mutexattr_init(&robust);
        pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_t mutex;
        pthread_mutex_init(&mutex, &robust);
        crew.Run(1, [&](int) {
          pthread_mutex_lock(&mutex);
          pthread_exit(nullptr);
        });
        Say("owner died", pthread_mutex_lock(&mutex) == EOWNERDEAD);
        pthread_mutex_unlock(&mutex);
      },
      "owner died 1;");
}

TEST(ThreadLocals, EachIsDestroyedOnceAndOnItsOwnThread) {
  ExpectAlike(
      [](Crew& crew) {
        static std::atomic<int> alive = 0, strays = 0;
        struct Local {
          Local() { ++alive; }
          ~Local() {
            --alive;
            strays += owner != gettid();
          }
          const pid_t owner = gettid();
        };
        pthread_key_t key;
        pthread_key_create(
            &key, [](void* local) { delete static_cast<Local*>(local); });
        crew.Run(12, [&](int) {
          thread_local Local local;
          if (!pthread_getspecific(key)) pthread_setspecific(key, new Local);
          Crew::Stir();
          strays += local.owner != gettid();
        });
        crew.Disband();
        Say("alive", alive);
        Say("strays", strays);
      },
      "alive 0;strays 0;");
}

TEST(ThreadLocals, StateThatBelongsToAThreadHoldsAcrossWaits) {
  ExpectAlike(
      [](Crew& crew) {
        std::atomic<int> right = 0;
        crew.Run(6, [&](int i) {
          std::recursive_mutex mutex;
          const std::lock_guard held(mutex);
          const int rounding = i % 2 ? FE_UPWARD : FE_DOWNWARD;
          std::fesetround(rounding);
          errno = 100 + i;
          Crew::Stir();
          right += errno == 100 + i;
          right += std::fegetround() == rounding;
          right += std::unique_lock(mutex, std::try_to_lock).owns_lock();
          std::fesetround(FE_TONEAREST);
        });
        Say("right", right);
      },
      "right 18;");
}

TEST(ThreadLocals, TheStackIsWhereItsAttributesSay) {
  ExpectAlike(
      [](Crew& crew) {
        crew.Run(1, [](int) {
          pthread_attr_t attributes;
          pthread_getattr_np(pthread_self(), &attributes);
          void* bottom = nullptr;
          size_t size = 0;
          pthread_attr_getstack(&attributes, &bottom, &size);
          pthread_attr_destroy(&attributes);
          const size_t height = static_cast<char*>(__builtin_frame_address(0)) -
                                static_cast<char*>(bottom);
          *static_cast<volatile char*>(bottom) = 1;
          Say("inside", height < size);
        });
      },
      "inside 1;");
}

// Long enough for baton to read /proc, as the program takes each number.
void KeepFilesWhileTasksCompute(Crew& crew, void (*close_files)()) {
  const int output = fcntl(STDOUT_FILENO, F_DUPFD, 3);
  std::atomic<bool> done = false;
  for (int i = 0; i < 6; ++i) {
    crew.Go([&] {
      while (!done) Burn(absl::Milliseconds(2));
    });
  }
  usleep(20'000);
  close_files();
  std::vector<int> files(8);
  for (int& file : files) file = memfd_create("file", 0);
  usleep(20'000);
  done = true;
  crew.Disband();
  int intact = 0;
  for (const int file : files) {
    intact += write(file, "x", 1) == 1 && lseek(file, 0, SEEK_END) == 1;
  }
  dup2(output, STDOUT_FILENO);
  Say("intact", intact);
}

TEST(Descriptors, OpenedAfterOthersWereClosedStayOpen) {
  if (kThreadSanitizer) GTEST_SKIP() << "ThreadSanitizer reads files itself";
  ExpectAlike(
      [](Crew& crew) {
        closefrom(3);
        KeepFilesWhileTasksCompute(crew, [] { closefrom(4); });
      },
      "intact 8;");
  ExpectAlike(
      [](Crew& crew) {
        close(STDIN_FILENO);
        KeepFilesWhileTasksCompute(crew, [] { close(STDOUT_FILENO); });
      },
      "intact 8;");
}

}  // namespace
}  // namespace baton::test
