#include "tools/trace/command.h"

#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "baton/deadline.h"
#include "bpf/pins.h"
#include "bpf/tracer.h"
#include "tools/inspect/process.h"
#include "tools/inspect/target.h"
#include "tools/trace/code_files.h"
#include "tools/trace/launch.h"
#include "tools/trace/report.h"
#include "tools/trace/timeline.h"

namespace baton::trace {
namespace {

constexpr absl::Duration kDefaultDuration = absl::Seconds(5);
// Short enough that the ring buffer outlasts it.
constexpr absl::Duration kPollPeriod = absl::Milliseconds(50);

struct Request {
  int pid = 0;
  std::vector<std::string> command;
  absl::Duration duration = absl::ZeroDuration();
  bool json = false;
  std::string timeline;
  std::string pin;
};

// One trace, from attaching to the report.
class Session {
 public:
  explicit Session(const Request& request) : request_(request) {}
  ~Session() {
    if (pidfd_ >= 0) close(pidfd_);
  }

  absl::Status Run() {
    for (const auto step : {&Session::Prepare, &Session::FindProcess,
                            &Session::Attach, &Session::Record}) {
      if (absl::Status status = (this->*step)(); !status.ok()) return status;
    }
    return Finish();
  }

 private:
  bool launches() const { return !request_.command.empty(); }

  // Fails early, before a command has run or time has been spent.
  absl::Status Prepare() {
    absl::Status status = Tracer::CheckAvailable();
    if (status.ok() && !request_.pin.empty()) {
      status = CheckPinDirectory(request_.pin);
    }
    sigemptyset(&awaited_);
    for (const int signal : {SIGINT, SIGTERM, SIGCHLD}) {
      sigaddset(&awaited_, signal);
    }
    sigprocmask(SIG_BLOCK, &awaited_, &inherited_mask_);
    return status;
  }

  absl::Status FindProcess() {
    if (launches()) {
      // With --json, standard output holds the JSON alone.
      absl::Status status =
          launch_.Fork(request_.command, inherited_mask_,
                       request_.json ? STDERR_FILENO : STDOUT_FILENO);
      pid_ = launch_.pid();
      return status;
    }
    pid_ = request_.pid;
    pidfd_ = static_cast<int>(syscall(SYS_pidfd_open, pid_, 0));
    return pidfd_ >= 0
               ? absl::OkStatus()
               : inspect::AccessError(pid_, errno == EINVAL ? ESRCH : errno);
  }

  absl::Status Attach() {
    Tracer::EventSink sink;
    if (!request_.timeline.empty()) {
      absl::Status status = timeline_.Open(request_.timeline);
      if (!status.ok()) return status;
      sink = [this](const baton_event& event) { timeline_.Add(event); };
    }
    auto tracer = Tracer::Load(pid_, sink);
    if (!tracer.ok()) return tracer.status();
    tracer_ = *std::move(tracer);
    if (launches()) return absl::OkStatus();
    absl::Status status = AttachProbes();
    if (status.ok()) NameStartedFibers();
    return status;
  }

  absl::Status AttachProbes() {
    absl::Status status = files_.Open(pid_);
    if (status.ok()) status = tracer_->AttachProbes(files_.Paths());
    return status;
  }

  // The probes give a fiber's name only when it starts.
  void NameStartedFibers() {
    const auto target = inspect::Target::Find(pid_);
    if (!target.ok()) return;
    const auto dump = target->ReadDump();
    if (!dump.ok()) return;
    for (const internal::DumpEntry& fiber : dump->entries) {
      if (fiber.tid != 0) tracer_->NameFiber(fiber.tid, fiber.id, fiber.name);
    }
  }

  bool ProcessEnded() const {
    pollfd exit = {.fd = pidfd_, .events = POLLIN};
    return launches() ? launch_.ended() : poll(&exit, 1, 0) > 0;
  }

  absl::Status Record() {
    Deadline end(request_.duration);
    tracer_->Start();
    if (launches()) launch_.Release();
    while (!ProcessEnded() && end.Remaining() > absl::ZeroDuration()) {
      const timespec pause =
          absl::ToTimespec(std::min(end.Remaining(), kPollPeriod));
      const int signal = sigtimedwait(&awaited_, nullptr, &pause);
      if (signal == SIGINT || signal == SIGTERM) break;
      tracer_->Drain();
      if (!launches()) continue;
      absl::Status status = launch_.Poll([&] {
        // The time for which the command is held here does not count.
        tracer_->Stop();
        const absl::Duration left = end.Remaining();
        absl::Status attached = AttachProbes();
        end = Deadline(left);
        tracer_->Start();
        return attached;
      });
      if (!status.ok()) return status;
    }
    return absl::OkStatus();
  }

  absl::Status Finish() {
    absl::Status status;
    if (!request_.pin.empty()) {
      status = tracer_->Pin(request_.pin);
      if (status.ok()) launch_.LeaveRunning();
    }
    tracer_->Stop();
    status.Update(timeline_.Close());
    status.Update(launch_.Outcome());

    Report report = {.pid = pid_, .recording = tracer_->Read()};
    report.recording.counts.dropped += timeline_.left_out();
    report.findings = MergeCulprits(
        report.recording.culprits,
        [&](const Culprit& culprit) { return files_.Backtrace(culprit); });
    const std::string text =
        request_.json ? FormatJson(report) : FormatText(report);
    std::fputs(text.c_str(), stdout);
    std::fflush(stdout);  // Detaching takes a while.
    return status;
  }

  const Request& request_;
  sigset_t awaited_;
  sigset_t inherited_mask_;
  pid_t pid_ = 0;
  int pidfd_ = -1;
  CodeFiles files_;
  Timeline timeline_;
  std::unique_ptr<Tracer> tracer_;
  Launch launch_;
};

}  // namespace

int TraceMain(cli::CommandLine& line) {
  Request request;
  std::string unpin;
  line.Describe(
      "(--pid=N | -- COMMAND...) [FLAGS]",
      "Measures a process's handoffs, queue waits, long runners and blocking\n"
      "calls with eBPF. Of a process that does not use baton, it measures\n"
      "kernel switches and wake-ups. Needs root. Ctrl-C ends it early.");
  line.AddInt("pid", &request.pid, 1, INT_MAX, "the process to trace");
  line.AddDuration("duration", &request.duration,
                   "how long (default: 5s, or until COMMAND ends)");
  line.AddBool("json", &request.json, "print JSON");
  line.AddString("timeline", "FILE", &request.timeline,
                 "also write a trace for Perfetto");
  line.AddString("pin", "DIR", &request.pin,
                 "go on tracing after exit, for bpftool to read");
  line.AddString("unpin", "DIR", &unpin, "end what --pin began");
  line.AddExample("--pid=4242", "find what holds up a running server");
  line.AddExample("--timeline=run.json -- ./program", "draw a whole run");
  line.AddExample("--pid=4242 --pin=/sys/fs/bpf/baton", "keep collecting");
  line.AcceptOperands(&request.command);
  if (const auto exit_code = line.Parse()) return *exit_code;

  if ((request.pid != 0) + !request.command.empty() + !unpin.empty() != 1) {
    return line.UsageError("give one of --pid=N, -- COMMAND and --unpin=DIR");
  }
  if (!unpin.empty()) return line.Finish(Unpin(unpin));
  if (request.duration == absl::ZeroDuration()) {
    request.duration =
        request.pid != 0 ? kDefaultDuration : absl::InfiniteDuration();
  }
  return line.Finish(Session(request).Run());
}

}  // namespace baton::trace
