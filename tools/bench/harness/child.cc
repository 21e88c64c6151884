#include "tools/bench/harness/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tools/bench/harness/measure.h"

namespace baton::bench {
namespace {

// A child's report is a sample, or one of these and a message.
constexpr absl::string_view kSkipped = "!skipped ";
constexpr absl::string_view kFailed = "!failed ";

int64_t DeadlineAfter(absl::Duration timeout) {
  return NowNs() + absl::ToInt64Nanoseconds(std::min(timeout, absl::Hours(24)));
}

absl::Status TimedOut() { return absl::DeadlineExceededError("timed out"); }

absl::StatusOr<Sample> RunCatching(const Row::Run& run) {
  try {
    return run();
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

int Report(const absl::StatusOr<Sample>& sample) {
  if (sample.ok()) {
    for (const auto& [key, value] : *sample) {
      std::printf("%s %.17g\n", key.c_str(), value);
    }
  } else {
    const absl::Status& status = sample.status();
    std::fputs(absl::StrCat(absl::IsUnimplemented(status) ? kSkipped : kFailed,
                            status.message())
                   .c_str(),
               stdout);
  }
  return EXIT_SUCCESS;
}

}  // namespace

absl::StatusOr<Child> Child::Start(const std::function<int()>& body) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    return absl::ErrnoToStatus(errno, "pipe");
  }
  std::fflush(stdout);  // Or the child would write it again.
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) std::_Exit(EXIT_FAILURE);
    dup2(ends[1], STDOUT_FILENO);
    close(ends[0]);
    close(ends[1]);
    // An exception must not unwind into the parent's code.
    const int status = [&]() noexcept { return body(); }();
    std::fflush(stdout);
    std::_Exit(status);
  }
  const int error = errno;
  close(ends[1]);
  if (pid < 0) {
    close(ends[0]);
    return absl::ErrnoToStatus(error, "fork");
  }
  return Child(pid, ends[0]);
}

Child::Child(Child&& other) noexcept
    : pid_(std::exchange(other.pid_, -1)),
      output_(std::exchange(other.output_, -1)),
      unread_(std::move(other.unread_)) {}

Child::~Child() {
  if (pid_ > 0) {
    kill(pid_, SIGKILL);
    while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
  if (output_ >= 0) close(output_);
}

absl::StatusOr<bool> Child::ReadMore(int64_t deadline_ns) {
  for (;;) {
    const int64_t left_ns = deadline_ns - NowNs();
    if (left_ns <= 0) return TimedOut();
    pollfd readable{.fd = output_, .events = POLLIN, .revents = 0};
    const timespec left = absl::ToTimespec(absl::Nanoseconds(left_ns));
    if (ppoll(&readable, 1, &left, nullptr) <= 0) continue;
    std::array<char, 4096> buffer{};
    const ssize_t size = read(output_, buffer.data(), buffer.size());
    if (size < 0) return absl::ErrnoToStatus(errno, "read");
    unread_.append(buffer.data(), static_cast<size_t>(size));
    return size > 0;
  }
}

// The output has ended, so the exit is at hand and polling disturbs no sample.
absl::Status Child::AwaitExit(int64_t deadline_ns) {
  if (pid_ < 0) return absl::FailedPreconditionError("already ended");
  int status = 0;
  for (;;) {
    const pid_t reaped = waitpid(pid_, &status, WNOHANG);
    if (reaped == pid_) break;
    if (reaped < 0) return absl::ErrnoToStatus(errno, "waitpid");
    if (NowNs() > deadline_ns) return TimedOut();
    BlockFor(absl::Microseconds(200));
  }
  pid_ = -1;
  if (WIFSIGNALED(status)) {
    const char* name = sigabbrev_np(WTERMSIG(status));
    return absl::InternalError(
        name != nullptr ? absl::StrCat("killed by SIG", name)
                        : absl::StrCat("killed by signal ", WTERMSIG(status)));
  }
  if (WEXITSTATUS(status) == 0) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("exited with status ", WEXITSTATUS(status)));
}

absl::StatusOr<std::string> Child::ReadLine(absl::Duration timeout) {
  const int64_t deadline_ns = DeadlineAfter(timeout);
  while (unread_.find('\n') == std::string::npos) {
    const absl::StatusOr<bool> more = ReadMore(deadline_ns);
    if (!more.ok()) return more.status();
    if (*more) continue;
    const absl::Status ended = AwaitExit(deadline_ns);
    return ended.ok() ? absl::OutOfRangeError("ended without a word") : ended;
  }
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  return line;
}

absl::StatusOr<std::string> Child::Finish(absl::Duration timeout) {
  const int64_t deadline_ns = DeadlineAfter(timeout);
  absl::StatusOr<bool> more = true;
  while (more.ok() && *more) more = ReadMore(deadline_ns);
  if (!more.ok()) return more.status();
  if (absl::Status ended = AwaitExit(deadline_ns); !ended.ok()) return ended;
  return std::exchange(unread_, "");
}

int Exec(std::vector<std::string> arguments) {
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  execvp(argv[0], argv.data());
  std::perror(absl::StrCat("baton bench: ", arguments[0]).c_str());
  return 127;
}

absl::StatusOr<Child> StartBusyProcess(int cpu) {
  absl::StatusOr<Child> child = Child::Start([cpu]() -> int {
    PinTo(cpu);
    std::puts("busy");
    std::fflush(stdout);
    for (;;) Spin(1000);
  });
  if (!child.ok()) return child;
  const absl::Status started = child->ReadLine(absl::Seconds(5)).status();
  if (!started.ok()) return started;
  return child;
}

absl::StatusOr<Sample> SampleInChild(const Row::Run& run,
                                     absl::Duration timeout) {
  absl::StatusOr<Child> child =
      Child::Start([&] { return Report(RunCatching(run)); });
  if (!child.ok()) return child.status();
  const absl::StatusOr<std::string> output = child->Finish(timeout);
  if (absl::IsDeadlineExceeded(output.status())) {
    return absl::DeadlineExceededError(
        absl::StrCat("no result after ", absl::FormatDuration(timeout)));
  }
  if (!output.ok()) return output.status();
  absl::string_view text = *output;
  if (absl::ConsumePrefix(&text, kSkipped)) return Skip(std::string(text));
  if (absl::ConsumePrefix(&text, kFailed)) return absl::InternalError(text);
  return ParseSample(*output);
}

absl::StatusOr<Sample> ParseSample(const std::string& text) {
  Sample sample;
  for (const absl::string_view line :
       absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    const std::pair<std::string, std::string> words =
        absl::StrSplit(line, absl::MaxSplits(' ', 1));
    if (!absl::SimpleAtod(words.second, &sample[words.first])) {
      return absl::InternalError(absl::StrCat("unexpected output: ", line));
    }
  }
  if (sample.empty()) return absl::InternalError("reported nothing");
  return sample;
}

}  // namespace baton::bench
