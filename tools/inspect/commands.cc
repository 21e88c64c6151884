#include "tools/inspect/commands.h"

#include <climits>
#include <cstdio>
#include <string>

#include "absl/time/clock.h"
#include "kernel_shim/clock.h"
#include "runtime/metrics/prometheus.h"
#include "tools/cli/terminal.h"
#include "tools/inspect/format.h"
#include "tools/inspect/target.h"

namespace baton::inspect {
namespace {

constexpr int kRowsPerHeading = 20;

struct StatsRequest {
  int pid = 0;
  bool json = false;
  bool prometheus = false;
  absl::Duration interval = absl::ZeroDuration();
  int count = 0;  // No limit.
};

// False if the output has gone, which main reports.
bool Print(const std::string& text) {
  return std::fputs(text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0;
}

absl::Status PrintSnapshots(const Target& target, const StatsRequest& request) {
  const auto format = request.json         ? StatsJson
                      : request.prometheus ? internal::StatsPrometheus
                                           : StatsText;
  for (int64_t printed = 1;; ++printed) {
    const absl::StatusOr<Stats> stats = target.ReadStats();
    if (!stats.ok()) return stats.status();
    if (!Print(format(*stats)) || printed == request.count) break;
    absl::SleepFor(request.interval);
  }
  return absl::OkStatus();
}

absl::Status PrintRates(const Target& target, const StatsRequest& request) {
  int64_t then = kernel::Now();
  absl::StatusOr<Stats> before = target.ReadStats();
  if (!before.ok()) return before.status();
  for (int64_t row = 0; request.count == 0 || row < request.count; ++row) {
    if (row % kRowsPerHeading == 0) Print(RatesHeading());
    absl::SleepFor(request.interval);
    const int64_t now = kernel::Now();
    const absl::StatusOr<Stats> after = target.ReadStats();
    if (!after.ok()) return after.status();
    if (!Print(RatesRow(*before, *after, absl::Nanoseconds(now - then)))) break;
    before = after;
    then = now;
  }
  return absl::OkStatus();
}

}  // namespace

int StatsMain(cli::CommandLine& line) {
  StatsRequest request;
  line.Describe("--pid=N [FLAGS]",
                "Shows the scheduler's counters in a running process. Needs\n"
                "the right to debug that process, and nothing from it.");
  line.AddInt("pid", &request.pid, 1, INT_MAX, "the process to read");
  line.AddBool("json", &request.json, "print JSON, a line for each reading");
  line.AddBool("prometheus", &request.prometheus, "print Prometheus text");
  line.AddDuration("interval", &request.interval, "read again and again");
  line.AddInt("count", &request.count, 1, INT_MAX,
              "stop after this many (with an --interval of 1s unless given)");
  line.AddExample("--pid=4242", "show everything once");
  line.AddExample("--pid=4242 --interval=1s", "watch the rates");
  if (const auto exit_code = line.Parse()) return *exit_code;
  if (request.pid == 0) return line.UsageError("--pid is required");
  if (request.json && request.prometheus) {
    return line.UsageError("give only one of --json and --prometheus");
  }

  const bool repeats =
      request.interval != absl::ZeroDuration() || request.count != 0;
  if (!repeats) request.count = 1;
  if (request.interval == absl::ZeroDuration()) {
    request.interval = absl::Seconds(1);
  }
  const absl::StatusOr<Target> target = Target::Find(request.pid);
  if (!target.ok()) return line.Finish(target.status());
  return line.Finish(repeats && !request.json && !request.prometheus
                         ? PrintRates(*target, request)
                         : PrintSnapshots(*target, request));
}

int DumpMain(cli::CommandLine& line) {
  int pid = 0;
  bool json = false;
  line.Describe("--pid=N [--json]",
                "Shows the fiber tree of a process, which may be hung or\n"
                "stopped. Needs the right to debug it, and nothing from it.");
  line.AddInt("pid", &pid, 1, INT_MAX, "the process to read");
  line.AddBool("json", &json, "print JSON");
  line.AddExample("--pid=4242", "see what every fiber waits for");
  if (const auto exit_code = line.Parse()) return *exit_code;
  if (pid == 0) return line.UsageError("--pid is required");

  const absl::StatusOr<Target> target = Target::Find(pid);
  if (!target.ok()) return line.Finish(target.status());
  absl::StatusOr<internal::Dump> dump = target->ReadDump();
  if (dump.ok()) {
    target->TranslateThreadIds(*dump);
    target->CheckLooseFibers(*dump);
    Print(json ? DumpJson(*dump)
               : internal::FormatDump(*dump, cli::EscapeForTerminal));
  }
  return line.Finish(dump.status());
}

}  // namespace baton::inspect
