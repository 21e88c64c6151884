// Processes, the end of a thread, thread-local state and descriptors, on
// threads and on fibers.

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cfenv>
#include <cstdlib>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "baton/socket.h"
#include "gtest/gtest.h"
#include "tests/compat/blocked.h"
#include "tests/compat/differential.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

namespace baton::test {
namespace {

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
