#include "tests/support/child.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>

namespace baton::test {
namespace {

constexpr int kSkipped = 77;

[[noreturn]] void BeChild(absl::FunctionRef<void()> body, int log) noexcept {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);  // For AppendStacks.
  dup2(log, STDOUT_FILENO);
  dup2(log, STDERR_FILENO);
  close(log);
  const testing::TestResult& result =
      *testing::UnitTest::GetInstance()->current_test_info()->result();
  const int inherited = result.total_part_count();
  body();
  int code = 0;
  for (int i = inherited; i < result.total_part_count() && code != 1; ++i) {
    if (result.GetTestPartResult(i).skipped()) code = kSkipped;
    if (result.GetTestPartResult(i).failed()) code = 1;
  }
  std::fflush(nullptr);
  _exit(code);
}

// Leaves the child unreaped, so that its id cannot be reused yet.
bool AwaitExit(pid_t child, absl::Duration timeout) {
  const auto give_up =
      std::chrono::steady_clock::now() + absl::ToChronoNanoseconds(timeout);
  do {
    siginfo_t info = {};
    waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT);
    if (info.si_pid == child) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  } while (std::chrono::steady_clock::now() < give_up);
  return false;
}

void AppendStacks(pid_t child, int log) {
  const std::string command =
      "timeout 30 gdb -nx -batch -iex 'set auto-load off' "
      "-ex 'thread apply all -ascending bt 14' -p " +
      std::to_string(child) + " 2>&1 | grep -v '^.New' | head -n 400 >&" +
      std::to_string(log);
  if (std::system(command.c_str()) != 0) dprintf(log, "(no stacks)\n");
}

std::string Contents(int fd) {
  std::string text(lseek(fd, 0, SEEK_END), '\0');
  const ssize_t size = pread(fd, text.data(), text.size(), 0);
  text.resize(size > 0 ? size : 0);
  return text;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Outcome& outcome) {
  if (outcome.hung) {
    out << "the child hung";
  } else if (outcome.signal != 0) {
    out << "the child died of signal " << outcome.signal;
  } else {
    out << "the child exited with " << outcome.exit_code;
  }
  return out << ", and printed:\n" << outcome.output;
}

Outcome RunChild(absl::FunctionRef<void()> body, absl::Duration timeout) {
  const int log = memfd_create("output", 0);
  fcntl(log, F_SETFL, O_APPEND);
  std::fflush(nullptr);
  const pid_t child = log < 0 ? -1 : fork();
  if (child < 0) {
    std::perror("cannot start a child");
    std::abort();
  }
  if (child == 0) BeChild(body, log);

  Outcome outcome;
  outcome.hung = !AwaitExit(child, timeout);
  if (outcome.hung) AppendStacks(child, log);
  kill(-child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFEXITED(status)) outcome.exit_code = WEXITSTATUS(status);
  if (WIFSIGNALED(status)) outcome.signal = WTERMSIG(status);
  outcome.output = Contents(log);
  close(log);
  return outcome;
}

void Judge(const Outcome& outcome) {
  if (outcome.exit_code == kSkipped) {
    constexpr std::string_view kMark = ": Skipped\n";
    GTEST_SKIP() << outcome.output.substr(outcome.output.rfind(kMark) +
                                          kMark.size());
  }
  if (outcome.exit_code != 0) FAIL() << outcome;
  std::fputs(outcome.output.c_str(), stdout);
}

std::string InChild(absl::FunctionRef<void()> body, absl::Duration timeout) {
  const Outcome outcome = RunChild(body, timeout);
  Judge(outcome);
  return outcome.output;
}

testing::AssertionResult Aborts(absl::FunctionRef<void()> body,
                                const std::string& message) {
  const Outcome outcome = RunChild(body);
  if (outcome.signal == SIGABRT &&
      outcome.output.find(message) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "expected an abort with \"" << message << "\", but " << outcome;
}

}  // namespace baton::test
