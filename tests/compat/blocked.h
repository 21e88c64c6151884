// For programs that block a task in the kernel, and then disturb it.

#ifndef BATON_TESTS_COMPAT_BLOCKED_H_
#define BATON_TESTS_COMPAT_BLOCKED_H_

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>

#include "gtest/gtest.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

namespace baton::test {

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

}  // namespace baton::test

#endif  // BATON_TESTS_COMPAT_BLOCKED_H_
