#include "tools/trace/launch.h"

#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tools/cli/terminal.h"

namespace baton::trace {
namespace {

constexpr absl::Duration kGrace = absl::Seconds(5);
constexpr int kCannotRun = 127;

[[noreturn]] void RunWhenReleased(std::vector<std::string> command, int gate) {
  char released;
  if (read(gate, &released, 1) != 1) _exit(kCannotRun);
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const char* const cause = std::strerror(errno);
  std::fprintf(stderr, "baton trace: cannot run %s: %s\n",
               cli::EscapeForTerminal(command[0]).c_str(), cause);
  _exit(kCannotRun);
}

// `parent` has stopped in the creation of a thread, which ptrace now holds too.
void DetachWithNewThread(pid_t parent) {
  unsigned long thread = 0;
  ptrace(PTRACE_GETEVENTMSG, parent, nullptr, &thread);
  if (thread != 0 && waitpid(static_cast<pid_t>(thread), nullptr, __WALL) > 0) {
    ptrace(PTRACE_DETACH, thread, nullptr, nullptr);
  }
  ptrace(PTRACE_DETACH, parent, nullptr, nullptr);
}

}  // namespace

Launch::~Launch() {
  if (gate_ >= 0) close(gate_);
  if (pid_ < 0 || ended()) return;
  kill(pid_, SIGTERM);
  const absl::Time limit = absl::Now() + kGrace;
  while (Poll(absl::OkStatus).ok() && !ended()) {
    if (absl::Now() > limit) kill(pid_, SIGKILL);
    absl::SleepFor(absl::Milliseconds(5));
  }
}

absl::Status Launch::Fork(const std::vector<std::string>& command,
                          const sigset_t& signal_mask, int output) {
  name_ = command.front();
  int gate[2];
  if (pipe2(gate, O_CLOEXEC) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make a pipe");
  }
  pid_ = fork();
  if (pid_ == 0) {
    close(gate[1]);
    dup2(output, STDOUT_FILENO);
    sigprocmask(SIG_SETMASK, &signal_mask, nullptr);
    RunWhenReleased(command, gate[0]);
  }
  close(gate[0]);
  gate_ = gate[1];
  if (pid_ < 0) return absl::ErrnoToStatus(errno, "cannot fork");
  if (ptrace(PTRACE_SEIZE, pid_, nullptr, long{PTRACE_O_TRACECLONE}) != 0) {
    return absl::ErrnoToStatus(
        errno, "cannot ptrace the command; start it yourself and use --pid");
  }
  return absl::OkStatus();
}

void Launch::Release() {
  // A child that is not there to read has been killed, and Poll will say so.
  const auto previous = signal(SIGPIPE, SIG_IGN);
  [[maybe_unused]] const ssize_t written = write(gate_, "", 1);
  signal(SIGPIPE, previous);
  close(std::exchange(gate_, -1));
}

absl::Status Launch::Poll(absl::FunctionRef<absl::Status()> at_first_thread) {
  while (!ended()) {
    int status = 0;
    const pid_t changed = waitpid(pid_, &status, WNOHANG);
    if (changed == 0) break;
    if (changed < 0) return absl::ErrnoToStatus(errno, "cannot await " + name_);

    const int event = status >> 16;
    if (!WIFSTOPPED(status)) {
      wait_status_ = status;
    } else if (event == PTRACE_EVENT_CLONE) {
      absl::Status attached = at_first_thread();
      DetachWithNewThread(pid_);
      return attached;
    } else if (event == PTRACE_EVENT_STOP) {  // Job control.
      ptrace(WSTOPSIG(status) == SIGTRAP ? PTRACE_CONT : PTRACE_LISTEN, pid_,
             nullptr, nullptr);
    } else {
      ptrace(PTRACE_CONT, pid_, nullptr, long{WSTOPSIG(status)});
    }
  }
  return absl::OkStatus();
}

absl::Status Launch::Outcome() const {
  const int status = wait_status_.value_or(0);
  if (status == 0) return absl::OkStatus();
  return absl::AbortedError(
      WIFEXITED(status)
          ? absl::StrCat(name_, " exited with status ", WEXITSTATUS(status))
          : absl::StrCat(name_, " was ended by a signal: ",
                         strsignal(WTERMSIG(status))));
}

}  // namespace baton::trace
