#include "tools/trace/command.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "baton/deadline.h"
#include "bpf/pins.h"
#include "bpf/tracer.h"
#include "kernel_shim/clock.h"
#include "tools/inspect/process.h"
#include "tools/inspect/target.h"
#include "tools/trace/code_files.h"
#include "tools/trace/history.h"
#include "tools/trace/launch.h"
#include "tools/trace/report.h"
#include "tools/trace/stacks.h"
#include "tools/trace/timeline.h"

namespace baton::trace {
namespace {

constexpr absl::Duration kDefaultDuration = absl::Seconds(5);
// Short enough that the ring buffer outlasts it.
constexpr absl::Duration kPollPeriod = absl::Milliseconds(20);

uint64_t OwnCpuNs() {
  timespec time;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return absl::ToInt64Nanoseconds(absl::DurationFromTimespec(time));
}

// Keeps this command from being the cause that it reports.
void StandAside(pid_t pid) {
  const sched_param none = {};
  sched_setscheduler(0, SCHED_BATCH, &none);  // Its wake-ups preempt nobody.
  cpu_set_t ours, theirs, spare;
  if (sched_getaffinity(0, sizeof(ours), &ours) != 0 ||
      sched_getaffinity(pid, sizeof(theirs), &theirs) != 0) {
    return;
  }
  CPU_AND(&theirs, &theirs, &ours);
  CPU_XOR(&spare, &ours, &theirs);
  if (CPU_COUNT(&spare) != 0) sched_setaffinity(0, sizeof(spare), &spare);
}

struct Request {
  int pid = 0;
  std::vector<std::string> command;
  absl::Duration duration = absl::ZeroDuration();
  bool json = false;
  std::optional<absl::Duration> slow;
  std::string timeline;
  std::string folded;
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
    if (!launches()) {
      if (auto target = inspect::Target::Find(pid_); target.ok())
        target_ = *target;
    }
    const bool pins = !request_.pin.empty();
    Tracer::Options options = {.lean = target_ && !request_.slow && !pins,
                               .will_pin = pins};
    if (!request_.folded.empty()) {
      folded_.open(request_.folded);
      if (!folded_) return FoldedError();
    }
    if (!request_.timeline.empty()) {
      absl::Status status = timeline_.Open(request_.timeline);
      if (!status.ok()) return status;
      options.timeline = [this](const baton_event& event) {
        timeline_.Add(event);
      };
    }
    if (request_.slow) {
      report_.slow.emplace(absl::ToInt64Nanoseconds(*request_.slow));
      options.steps = [this](const baton_step& step) {
        history_.Add(step, stacks_.Add(step.stack, *tracer_));
      };
    }
    auto tracer = Tracer::Load(pid_, std::move(options));
    if (!tracer.ok()) return tracer.status();
    tracer_ = *std::move(tracer);
    return launches() ? absl::OkStatus() : AttachProbes();
  }

  absl::Status FoldedError() const {
    return absl::ErrnoToStatus(errno != 0 ? errno : EIO,
                               "cannot write " + request_.folded);
  }

  absl::Status AttachProbes() {
    absl::Status status = files_.Open(pid_);
    if (status.ok()) status = tracer_->AttachProbes(files_.Paths());
    return status;
  }

  void AddStartedFibers() {
    const uint64_t now = kernel::Now();
    const auto dump = target_->ReadDump();
    if (!dump.ok()) return;
    std::vector<std::pair<uint32_t, baton_started>> fibers;
    for (const internal::DumpEntry& entry : dump->entries) {
      if (entry.tid == 0) continue;
      baton_started fiber = {.fiber = entry.id,
                             .running = entry.state == "running" ||
                                        entry.state == "retaken" ||
                                        entry.state == "blocking",
                             .seen_ns = now,
                             .end_stamp = entry.end_stamp};
      entry.name.copy(fiber.name, sizeof(fiber.name) - 1);
      fibers.emplace_back(entry.tid, fiber);
    }
    tracer_->AddStartedFibers(fibers);
  }

  std::optional<uint64_t> CountSpawns() const {
    if (!target_) return std::nullopt;
    const absl::StatusOr<Stats> stats = target_->ReadStats();
    return stats.ok() ? std::optional(stats->spawned) : std::nullopt;
  }

  bool ProcessEnded() const {
    pollfd exit = {.fd = pidfd_, .events = POLLIN};
    return launches() ? launch_.ended() : poll(&exit, 1, 0) > 0;
  }

  absl::Status Record() {
    StandAside(pid_);
    spawns_before_ = CountSpawns().value_or(0);
    Deadline end(request_.duration);
    tracer_->Start();
    if (target_) AddStartedFibers();
    if (launches()) launch_.Release();
    cpu_before_ns_ = OwnCpuNs();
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
        const uint64_t cpu_ns = OwnCpuNs();
        absl::Status attached = AttachProbes();
        cpu_before_ns_ += OwnCpuNs() - cpu_ns;
        end = Deadline(left);
        tracer_->Start();
        return attached;
      });
      if (!status.ok()) return status;
    }
    return absl::OkStatus();
  }

  void Analyse() {
    const std::optional<uint64_t> spawns = CountSpawns();
    report_.pid = pid_;
    Recording& recording = report_.recording = tracer_->Read();
    recording.counts.dropped += timeline_.left_out();
    if (!recording.counts_spawns) {
      recording.counts.spawns =
          spawns ? *spawns - spawns_before_ : recording.counts.starts;
    }
    const auto number = [this](const baton_stack& stack) {
      return stacks_.Add(stack, *tracer_);
    };
    report_.locate = std::bind_front(&Stacks::PlaceOf, &stacks_);
    report_.findings =
        MergeCulprits(recording.culprits, number, report_.locate);
    history_.Finish();
    report_.harms = report_.slow ? report_.slow->harms()
                                 : EstimateHarms(recording.delays, number);
    report_.causes = Rank(report_.harms, report_.locate);
  }

  absl::Status Finish() {
    absl::Status status;
    if (!request_.pin.empty()) {
      status = tracer_->Pin(request_.pin);
      if (status.ok()) launch_.LeaveRunning();
    }
    tracer_->Stop();
    report_.reader_ns = OwnCpuNs() - cpu_before_ns_;
    Analyse();
    status.Update(timeline_.Close());
    status.Update(launch_.Outcome());
    if (folded_.is_open() &&
        !(folded_ << FormatFolded(report_) << std::flush)) {
      status.Update(FoldedError());
    }
    const std::string text =
        request_.json ? FormatJson(report_) : FormatText(report_);
    std::fputs(text.c_str(), stdout);
    std::fflush(stdout);  // Detaching takes a while.
    return status;
  }

  const Request& request_;
  sigset_t awaited_;
  sigset_t inherited_mask_;
  pid_t pid_ = 0;
  int pidfd_ = -1;
  std::optional<inspect::Target>
      target_;  // If it was running, with this baton.
  uint64_t spawns_before_ = 0;
  uint64_t cpu_before_ns_ = 0;
  CodeFiles files_;
  Stacks stacks_{files_};
  Report report_;
  History history_{
      [this](const Span& span) { report_.slow->Add(history_, span); }};
  std::ofstream folded_;
  Timeline timeline_;
  std::unique_ptr<Tracer> tracer_;
  Launch launch_;
};

}  // namespace

int TraceMain(cli::CommandLine& line) {
  Request request;
  std::string unpin;
  absl::Duration slow = -absl::InfiniteDuration();
  line.Describe(
      "(--pid=N | -- COMMAND...) [FLAGS]",
      "Finds what makes a process's fibers slow, and measures its handoffs "
      "and\n"
      "queue waits, with eBPF. Of a process that does not use baton, it "
      "measures\n"
      "kernel switches and wake-ups. Needs root. Ctrl-C ends it early.");
  line.AddInt("pid", &request.pid, 1, INT_MAX, "the process to trace");
  line.AddDuration("duration", &request.duration,
                   "how long (default: 5s, or until COMMAND ends)");
  line.AddDuration("slow", &slow,
                   "show where the time went in each fiber that took longer");
  line.AddString("folded", "FILE", &request.folded,
                 "also write stacks by their delay, for a flame graph");
  line.AddBool("json", &request.json, "print JSON");
  line.AddString("timeline", "FILE", &request.timeline,
                 "also write a trace for Perfetto");
  line.AddString("pin", "DIR", &request.pin,
                 "go on tracing after exit, for bpftool to read");
  line.AddString("unpin", "DIR", &unpin, "end what --pin began");
  line.AddExample("--pid=4242", "find what holds up a running server");
  line.AddExample("--pid=4242 --slow=5ms", "explain its slow requests");
  line.AddExample("--timeline=run.json -- ./program", "draw a whole run");
  line.AddExample("--pid=4242 --pin=/sys/fs/bpf/baton", "keep collecting");
  line.AcceptOperands(&request.command);
  if (const auto exit_code = line.Parse()) return *exit_code;

  if ((request.pid != 0) + !request.command.empty() + !unpin.empty() != 1) {
    return line.UsageError("give one of --pid=N, -- COMMAND and --unpin=DIR");
  }
  if (!unpin.empty()) return line.Finish(Unpin(unpin));
  if (slow >= absl::ZeroDuration()) request.slow = slow;
  if (request.duration == absl::ZeroDuration()) {
    request.duration =
        request.pid != 0 ? kDefaultDuration : absl::InfiniteDuration();
  }
  return line.Finish(Session(request).Run());
}

}  // namespace baton::trace
