#include "tools/doctor/running.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "kernel_shim/affinity.h"
#include "kernel_shim/clock.h"
#include "kernel_shim/files.h"
#include "kernel_shim/limits.h"
#include "kernel_shim/proc.h"
#include "kernel_shim/text.h"
#include "tools/inspect/process.h"

namespace baton::doctor {
namespace {

using kernel::CpuSet;
using kernel::ReadKernelFile;

// Other processes matter once they use this much of one CPU.
constexpr double kBusyNeighbours = 0.25;

// What /proc/ID/stat says of a process or thread.
struct Task {
  std::string name;
  int64_t cpu_ns = 0;
  int last_cpu = -1;
  int policy = SCHED_OTHER;
};

std::optional<Task> ReadTask(const std::string& directory) {
  const std::string stat = ReadKernelFile(directory + "/stat");
  const size_t open = stat.find('(');
  const size_t close = stat.rfind(')');
  if (open >= close || close == stat.npos) return std::nullopt;
  const std::vector<std::string> fields =
      absl::StrSplit(stat.substr(close), ' ');
  const auto field = [&](size_t number) {  // As proc(5) numbers them.
    return number - 2 < fields.size()
               ? kernel::ParseCount(fields[number - 2]).value_or(0)
               : 0;
  };
  return Task{.name = stat.substr(open + 1, close - open - 1),
              .cpu_ns = (field(14) + field(15)) *
                        (1'000'000'000 / sysconf(_SC_CLK_TCK)),
              .last_cpu = static_cast<int>(field(39)),
              .policy = static_cast<int>(field(41))};
}

std::map<pid_t, Task> ReadTasks(const std::string& directory) {
  std::map<pid_t, Task> tasks;
  for (const pid_t id : inspect::ListIds(directory)) {
    if (auto task = ReadTask(absl::StrCat(directory, "/", id)))
      tasks[id] = *task;
  }
  return tasks;
}

std::map<pid_t, Task> ReadThreads(pid_t pid) {
  return ReadTasks(absl::StrCat("/proc/", pid, "/task"));
}

struct Quota {
  double cpus = 0;
  std::string directory;
};

// The tightest on the process's cgroup and its ancestors.
std::optional<Quota> FindQuota(pid_t pid) {
  std::optional<Quota> tightest;
  for (const std::string& directory : kernel::CgroupDirectories(
           "cpu", ReadKernelFile(absl::StrCat("/proc/", pid, "/cgroup")),
           ReadKernelFile("/proc/self/mountinfo"))) {
    const std::optional<double> cpus = kernel::CgroupCpuQuota(directory);
    if (cpus && (!tightest || *cpus < tightest->cpus))
      tightest = {*cpus, directory};
  }
  return tightest;
}

struct Periods {
  int64_t all = 0;
  int64_t throttled = 0;
};

Periods ReadPeriods(const std::optional<Quota>& quota) {
  Periods periods;
  const std::string stat =
      quota ? ReadKernelFile(quota->directory + "/cpu.stat") : "";
  const std::vector<std::string> words =
      absl::StrSplit(stat, absl::ByAnyChar(" \n"));
  for (size_t i = 0; i + 1 < words.size(); i += 2) {
    const int64_t count = kernel::ParseCount(words[i + 1]).value_or(0);
    if (words[i] == "nr_periods") periods.all = count;
    if (words[i] == "nr_throttled") periods.throttled = count;
  }
  return periods;
}

// How much some CPUs and each process have run so far.
struct Usage {
  explicit Usage(const CpuSet& cpus) {
    const std::vector<int64_t> times = kernel::CpuBusyTimes();
    for (size_t cpu = 0; cpu < times.size(); ++cpu) {
      if (cpus.Has(static_cast<int>(cpu))) busy_ns += times[cpu];
    }
  }

  int64_t time_ns = kernel::Now();
  int64_t busy_ns = 0;
  std::map<pid_t, Task> processes = ReadTasks("/proc");
};

// Watches `cpus` for a while.
Finding CheckNeighbours(pid_t pid, const CpuSet& cpus, absl::Duration period) {
  const Usage before(cpus);
  absl::SleepFor(period);
  const Usage after(cpus);
  const auto share = [&](int64_t ns) {
    return static_cast<double>(ns) /
           static_cast<double>(after.time_ns - before.time_ns);
  };
  int64_t others_ns = after.busy_ns - before.busy_ns;
  int64_t busiest_ns = 0;
  std::string busiest = "one that cannot be seen from here, or has ended";
  for (const auto& [id, process] : after.processes) {
    const auto earlier = before.processes.find(id);
    const int64_t ran_ns =
        process.cpu_ns -
        (earlier != before.processes.end() ? earlier->second.cpu_ns : 0);
    if (id == pid || id == getpid()) {
      if (id == pid || cpus.Has(process.last_cpu)) others_ns -= ran_ns;
    } else if (ran_ns > busiest_ns &&
               std::ranges::any_of(ReadThreads(id), [&](const auto& thread) {
                 return thread.second.cpu_ns != 0 &&
                        cpus.Has(thread.second.last_cpu);
               })) {
      busiest_ns = ran_ns;
      busiest = absl::StrFormat("%s (%d), at %.0f%%", process.name, id,
                                100 * share(ran_ns));
    }
  }
  const double others = std::max(share(others_ns), 0.0);
  const std::string detail =
      absl::StrFormat("other processes use %.0f%% of a CPU, of %d allowed",
                      100 * others, cpus.Count());
  if (others < kBusyNeighbours) return {.name = "neighbours", .detail = detail};
  return {.name = "neighbours",
          .verdict = Verdict::kLimited,
          .detail = absl::StrCat(detail, "; the busiest is ", busiest),
          .fallback = "the kernel shares the CPUs out",
          .cost = "a fiber can wait milliseconds for its CPU",
          .fix =
              "give the process CPUs of its own (taskset, or a cpuset), or "
              "raise its cgroup's cpu.weight above the others'"};
}

Finding CheckThrottling(const Periods& before, const Periods& after) {
  if (after.throttled == 0) return {.name = "throttling", .detail = "never"};
  const int64_t lately = after.throttled - before.throttled;
  const std::string detail =
      absl::StrFormat("in %d of the last %d periods, and %d of all %d", lately,
                      after.all - before.all, after.throttled, after.all);
  // One period in a hundred is enough to set the p99.
  if (lately == 0 && after.throttled * 100 < after.all) {
    return {.name = "throttling", .detail = detail};
  }
  return {.name = "throttling",
          .verdict = Verdict::kLimited,
          .detail = detail,
          .fallback = "none",
          .cost = "every fiber stops until the period ends",
          .fix = "raise the quota, or shorten its period"};
}

// baton moves its own threads between policies, so the first thread's counts.
Finding CheckPolicy(const Task& first) {
  if (first.policy == SCHED_OTHER)
    return {.name = "policy", .detail = "SCHED_OTHER"};
  const bool lowly = first.policy == SCHED_BATCH || first.policy == SCHED_IDLE;
  return {
      .name = "policy",
      .verdict = Verdict::kLimited,
      .detail = lowly ? "SCHED_IDLE or SCHED_BATCH: its wake-ups preempt nobody"
                      : "real-time: the kernel shares no CPU between fibers",
      .fallback =
          lowly ? "the kernel's choice at a watchdog's look" : "signals",
      .cost = "work beside a long runner starts late, by up to milliseconds",
      .fix = "run under SCHED_OTHER: chrt --other 0"};
}

// A slot's watchdog stays on the slot's CPU, and so shows where that is.
Finding CheckPins(const std::map<pid_t, Task>& threads, const CpuSet& cpus) {
  int watchdogs = 0;
  int pinned = 0;
  std::string confined;
  for (const auto& [tid, thread] : threads) {
    const bool is_pinned = CpuSet::Of(tid).Count() == 1;
    if (thread.name == "baton-watchdog") {
      ++watchdogs;
      pinned += is_pinned ? 1 : 0;
    } else if (is_pinned && cpus.Count() > 1 &&
               !thread.name.starts_with("baton-")) {
      confined = absl::StrCat(thread.name, " (", tid, ")");
    }
  }
  if (watchdogs == 0)
    return {.name = "pins", .detail = "baton is not running in it"};
  const std::string detail =
      absl::StrCat(pinned, " of ", watchdogs, " slots are pinned");
  if (pinned < watchdogs) {
    return {.name = "pins",
            .verdict = Verdict::kLimited,
            .detail = detail,
            .fallback = "unpinned slots, as under a quota or beside neighbours",
            .cost = "handoffs cross CPUs and take a few times as long",
            .fix =
                "give the process CPUs of its own, and leave its threads' "
                "masks alone"};
  }
  if (confined.empty()) return {.name = "pins", .detail = detail};
  return {.name = "pins",
          .verdict = Verdict::kLimited,
          .detail = absl::StrCat(detail, "; so is the thread ", confined),
          .fallback = "none",
          .cost = "that thread takes turns with a slot",
          .fix = "unless the program pinned it, set BATON_PINNING=off"};
}

}  // namespace

absl::StatusOr<std::vector<Finding>> ExamineProcess(pid_t pid) {
  const std::map<pid_t, Task> threads = ReadThreads(pid);
  if (!threads.contains(pid)) return inspect::AccessError(pid, ESRCH);
  CpuSet cpus = CpuSet::Of(pid);
  for (const auto& [tid, thread] : threads) {
    // The spawner is never pinned.
    if (thread.name == "baton-spawner") cpus.Merge(CpuSet::Of(tid));
  }
  const std::optional<Quota> quota = FindQuota(pid);
  const Periods before = ReadPeriods(quota);
  const Finding pins = CheckPins(threads, cpus);
  const Finding neighbours = CheckNeighbours(pid, cpus, absl::Seconds(1));
  if (!ReadTask(absl::StrCat("/proc/", pid)))
    return inspect::AccessError(pid, ESRCH);
  return std::vector{
      CheckPolicy(threads.at(pid)),
      JudgeQuota(quota ? std::optional(quota->cpus) : std::nullopt,
                 cpus.Count()),
      CheckThrottling(before, ReadPeriods(quota)), neighbours, pins};
}

Finding CheckOwnNeighbours() {
  return CheckNeighbours(getpid(), CpuSet::Of(0), absl::Milliseconds(200));
}

}  // namespace baton::doctor
