// A program whose behaviour is known, for the tools to look at.
//
//   subject rally N     two fibers exchange N values
//   subject steal       fibers are spawned on one slot until the other steals
//   subject offend N    a fiber computes N times, while one blocks for 2 ms
//   subject rename      a fiber changes its name, and blocks for 2 ms
//   subject busy        fibers that compute, block and are held back, until
//   killed subject hang        a tree of waiting fibers, until the process is
//   killed
//
// It prints "ready" once it is under way, and its own counts at the end.

#include <time.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>

#include "baton/channel.h"
#include "baton/fiber.h"
#include "baton/mutex.h"
#include "baton/runtime.h"
#include "baton/scope.h"
#include "baton/stats.h"

namespace subject {

// Keeps the caller's frame on the stack through the call before it.
#define NO_TAIL_CALL() asm volatile("")

[[gnu::noinline]] void Crunch(int steps) {
  for (int i = 0; i < steps; ++i) asm volatile("" : "+r"(i));
}

int64_t ThreadCpuNanos() {
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

int64_t report_ns = 0;  // The CPU time that MakeReport has used.

[[gnu::noinline]] void MakeReport() {
  const int64_t start = ThreadCpuNanos();
  Crunch(20'000'000);
  report_ns += ThreadCpuNanos() - start;
}

[[gnu::noinline]] void ReadSlowDisk() {
  timespec left = {.tv_nsec = 2'000'000};
  while (nanosleep(&left, &left) != 0 && errno == EINTR) {
  }
}

[[gnu::noinline]] void AwaitReply(baton::Channel<int>& replies) {
  replies.Receive().IgnoreError();
  NO_TAIL_CALL();
}

[[gnu::noinline]] void HandleRequest(baton::Channel<int>& replies) {
  AwaitReply(replies);
  NO_TAIL_CALL();
}

void SayReady() { std::cout << "ready" << std::endl; }

void Rally(int values) {
  baton::Channel<int> channel(0);
  baton::Scope scope;
  scope.Spawn({.name = "ping"}, [&] {
    SayReady();
    for (int i = 0; i < values; ++i) channel.Send(i).IgnoreError();
  });
  scope.Spawn({.name = "po\"ng\x1b\xff"}, [&] {
    for (int i = 0; i < values; ++i) channel.Receive().IgnoreError();
  });
  scope.Join().IgnoreError();
}

void Steal() {
  while (baton::GetStats().steals == 0) {
    baton::Scope scope;
    for (int i = 0; i < 16; ++i) scope.Spawn([] { Crunch(200'000); });
    scope.Join().IgnoreError();
  }
}

void Offend(int rounds) {
  std::atomic<bool> done = false;
  baton::Scope scope;
  scope.Spawn({.name = "report"}, [&] {
    for (int i = 0; i < rounds; ++i) {
      MakeReport();
      baton::SleepFor(absl::Milliseconds(1));
    }
    done = true;
  });
  scope.Spawn({.name = "lookup"}, [&] {
    SayReady();
    while (!done) {
      ReadSlowDisk();
      baton::SleepFor(absl::Milliseconds(1));
    }
  });
  scope.Join().IgnoreError();
}

void Hang() {
  baton::Channel<int> replies(0);
  baton::Mutex mutex;
  const baton::MutexLock lock(mutex);
  baton::Scope scope;
  scope.Spawn({.name = "request"}, [&] { HandleRequest(replies); });
  scope.Spawn({.name = "red\x1b[31m\xff"},
              [&] { const baton::MutexLock again(mutex); });
  scope.Join().IgnoreError();
}

void Rename() {
  baton::SetFiberName("GET /;\x1b");
  ReadSlowDisk();
}

void Busy() {
  baton::Scope scope({.max_concurrency = 2});
  scope.Spawn({.name = "sleeper"}, [] { pause(); });
  scope.Spawn({.name = "cruncher", .priority = baton::Priority::kBackground},
              [] {
                SayReady();
                for (;;) Crunch(1'000'000);
              });
  scope.Spawn({.name = "third"}, [] {});
  scope.Join().IgnoreError();
}

void Run(const std::string& mode, int count) {
  if (mode == "rally") Rally(count);
  if (mode == "steal") Steal();
  if (mode == "offend") Offend(count);
  if (mode == "rename") Rename();
  if (mode == "busy") Busy();
  if (mode == "hang") Hang();
}

}  // namespace subject

// One variant of the program has all of this in a shared library.
[[gnu::visibility("default")]] int main(int argc, char** argv) {
  alarm(120);
  const std::string mode = argc > 1 ? argv[1] : "";
  baton::Fiber<> top = baton::Spawn({.name = "top"}, [&] {
    subject::Run(mode, argc > 2 ? std::atoi(argv[2]) : 0);
  });
  if (mode == "hang") {
    while (baton::GetStats().waiting != 3 || baton::GetStats().running != 0) {
      usleep(1000);
    }
    subject::SayReady();
  }
  top.Join();
  if (!baton::Shutdown().ok()) return 1;
  const baton::Stats stats = baton::GetStats();
  std::cout << R"({"handoffs":)" << stats.handoffs << R"(,"spawns":)"
            << stats.spawned << R"(,"ends":)" << stats.finished
            << R"(,"steals":)" << stats.steals << R"(,"preemptions":)"
            << stats.preemptions << R"(,"retakes":)" << stats.retakes
            << R"(,"report_ns":)" << subject::report_ns << "}\n";
  return 0;
}
