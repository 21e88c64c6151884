// A program for tools_test.cc to run, in the way that its argument names.

#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <thread>

#include "baton/baton.h"

namespace {

template <class Task>
void Detach(bool fibers, Task task) {
  fibers ? baton::Spawn(task).Detach() : std::thread(task).detach();
}

// Between the two tasks there is no work, but a thread that will make some.
void EndMainFirst(bool fibers) {
  std::atexit([] { std::printf("exit;"); });
  if (fibers) baton::Init({.slots = 3}).IgnoreError();
  Detach(fibers, [fibers, main = pthread_self()] {
    pthread_join(main, nullptr);
    std::printf("task;");
    Detach(false, [fibers] {
      usleep(30'000);
      Detach(fibers, [fibers] {
        usleep(10'000);
        std::printf(!fibers || baton::GetStats().slots == 3 ? "last task;"
                                                            : "restarted;");
      });
    });
  });
  pthread_exit(nullptr);
}

void StartAfterMain() {
  Detach(false, [main = pthread_self()] {
    pthread_join(main, nullptr);
    Detach(true, [] { std::printf("task;"); });
  });
  pthread_exit(nullptr);
}

// Fibers that wait, block, compute and use a socket.
void Work() {
  baton::Socket listener = baton::Socket::Listen("127.0.0.1:0").value();
  baton::Channel<int> numbers(1);
  baton::Scope scope;
  for (int i = 1; i <= 8; ++i) {
    scope.Spawn([&numbers, i] {
      baton::SleepFor(absl::Milliseconds(1));
      usleep(2000);
      return numbers.Send(i);
    });
  }
  scope.Spawn([&] { return listener.Accept()->Write("!"); });
  int sum = 0;
  for (int i = 0; i < 8; ++i) sum += numbers.Receive().value();
  char reply[2] = {};
  baton::Socket::Connect(*listener.LocalAddress())->Read(reply).IgnoreError();
  if (scope.Join().ok() && baton::Shutdown().ok()) {
    std::printf("%d%s", sum, reply);
  }
}

[[gnu::noinline]] void WaitInAFiber(baton::WaitGroup& started) {
  started.Done();
  baton::SleepFor(absl::InfiniteDuration());
}

// Has gdb write a core of this process, and print its stacks.
void PrintStacksOfOwnCore(const std::string& program) {
  baton::Init({.slots = 1, .stack_size = 256 << 10}).IgnoreError();
  baton::WaitGroup started(5);
  baton::Scope scope;
  for (int i = 0; i < 5; ++i) scope.Spawn([&] { WaitInAFiber(started); });
  started.Wait().IgnoreError();
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  const std::string pid = std::to_string(getpid());
  const std::string gdb = "gdb -nx -batch -iex 'set auto-load off' -readnever ";
  const std::string command =
      "core=$(mktemp) && " + gdb + "-p " + pid + " -ex \"gcore $core\" && " +
      gdb + "-ex 'thread apply all bt' " + program + " $core; rm $core";
  if (std::system(command.c_str()) != 0) std::abort();
}

// Needs most of a small stack.
void UseStack() {
  baton::Init({.stack_size = 64 << 10}).IgnoreError();
  baton::Spawn([] {
    char text[48 << 10] = "fits";
    std::fputs(text, stdout);
  }).Join();
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view way = argc > 1 ? argv[1] : "";
  if (way == "threads-outlive-main") EndMainFirst(false);
  if (way == "fibers-outlive-main") EndMainFirst(true);
  if (way == "start-after-main") StartAfterMain();
  if (way == "work") Work();
  if (way == "core") PrintStacksOfOwnCore(argv[0]);
  if (way == "stack") UseStack();
}
