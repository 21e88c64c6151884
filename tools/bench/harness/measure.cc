#include "tools/bench/harness/measure.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/mount.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <limits>
#include <string>

#include "absl/strings/str_cat.h"

namespace baton::bench {
namespace {

[[noreturn]] void Die(const char* what) {
  std::perror(absl::StrCat("baton bench: ", what).c_str());
  std::_Exit(EXIT_FAILURE);
}

int64_t ReadClock(clockid_t clock) {
  timespec now{};
  if (clock_gettime(clock, &now) != 0) return -1;
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

int64_t KernelSwitches() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_nvcsw + usage.ru_nivcsw;
}

int system_call_counter = -1;

double SystemCalls() {
  uint64_t count = 0;
  if (system_call_counter < 0 ||
      read(system_call_counter, &count, sizeof(count)) < 0) {
    return NAN;
  }
  return static_cast<double>(count);
}

// Opens the root of tracefs. Where it is not mounted, makes a mount that is
// attached nowhere and ends with the process.
int OpenTracefs() {
  if (access("/sys/kernel/tracing/events", F_OK) == 0) {
    return open("/sys/kernel/tracing", O_PATH | O_CLOEXEC);
  }
  const auto context = syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);
  syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, nullptr, nullptr, 0);
  return static_cast<int>(syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0));
}

// Returns how many operations were done.
int64_t RepeatFor(int64_t duration_ns, absl::FunctionRef<int64_t()> step) {
  const int64_t end_ns = NowNs() + duration_ns;
  int64_t operations = step();
  while (NowNs() < end_ns) operations += step();
  return operations;
}

// Takes the fastest of several tries: an interruption only ever adds time.
double CalibrateSpinsPerNs() {
  constexpr int64_t kSpins = 200'000;
  int64_t best_ns = std::numeric_limits<int64_t>::max();
  for (int i = 0; i < 50; ++i) {
    const int64_t start = NowNs();
    Spin(kSpins);
    best_ns = std::min(best_ns, NowNs() - start);
  }
  return kSpins / static_cast<double>(best_ns);
}

}  // namespace

int64_t NowNs() { return ReadClock(CLOCK_MONOTONIC); }

int64_t ProcessCpuNs(pid_t pid) {
  clockid_t clock{};
  return clock_getcpuclockid(pid, &clock) == 0 ? ReadClock(clock) : -1;
}

double ProcessStatus(std::string_view field, pid_t pid) {
  std::ifstream status(pid == 0 ? "/proc/self/status"
                                : absl::StrCat("/proc/", pid, "/status"));
  const std::string prefix = std::string(field) + ":";
  for (std::string line; std::getline(status, line);) {
    if (!line.starts_with(prefix)) continue;
    const double value = std::strtod(&line[prefix.size()], nullptr);
    return line.ends_with(" kB") ? value * 1024 : value;
  }
  return NAN;
}

Meter::Meter()
    : switches_(KernelSwitches()),
      system_calls_(SystemCalls()),
      cpu_ns_(ProcessCpuNs()),
      start_ns_(NowNs()) {}

Sample Meter::Finish(double operations) const {
  const auto elapsed = static_cast<double>(NowNs() - start_ns_);
  const auto cpu = static_cast<double>(ProcessCpuNs() - cpu_ns_);
  const double system_calls = SystemCalls() - system_calls_;
  const auto switches = static_cast<double>(KernelSwitches() - switches_);
  return {{"time", elapsed / operations},
          {"cpu", cpu / operations},
          {"switches", switches / operations},
          {"syscalls", system_calls / operations},
          {"threads", ProcessStatus("Threads")},
          {"peak_rss", ProcessStatus("VmHWM")}};
}

Sample Repeat(absl::FunctionRef<int64_t()> step) {
  RepeatFor(5'000'000, step);
  const Meter meter;
  return meter.Finish(static_cast<double>(RepeatFor(30'000'000, step)));
}

absl::Status CountSystemCalls() {
  const int file = openat(OpenTracefs(), "events/raw_syscalls/sys_enter/id",
                          O_RDONLY | O_CLOEXEC);
  std::array<char, 32> id{};
  if (read(file, id.data(), id.size() - 1) > 0) {
    perf_event_attr event{};
    event.size = sizeof(event);
    event.type = PERF_TYPE_TRACEPOINT;
    event.config = std::strtoull(id.data(), nullptr, 10);
    event.inherit = 1;
    system_call_counter = static_cast<int>(
        syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC));
  }
  if (system_call_counter >= 0) return absl::OkStatus();
  return Skip(
      "counting system calls needs root and the raw_syscalls tracepoint");
}

double Percentile(std::vector<double> values, double fraction) {
  if (values.empty()) return NAN;
  std::sort(values.begin(), values.end());
  const double rank = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(rank);
  const size_t above = std::min(below + 1, values.size() - 1);
  return std::lerp(values[below], values[above], rank - std::floor(rank));
}

std::vector<int> AllowedCpus() {
  cpu_set_t set;
  CPU_ZERO(&set);
  if (sched_getaffinity(0, sizeof(set), &set) != 0) return {sched_getcpu()};
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

void PinTo(int cpu) { PinTo({&cpu, 1}); }

void PinTo(std::span<const int> cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof(set), &set) != 0) Die("sched_setaffinity");
}

void DropPrivileges() {
  constexpr rlimit kNone = {.rlim_cur = 0, .rlim_max = 0};
  setrlimit(RLIMIT_RTPRIO, &kNone);
  setrlimit(RLIMIT_NICE, &kNone);
  if (geteuid() != 0) return;
  constexpr uid_t kNobody = 65534;
  int death_signal = 0;
  prctl(PR_GET_PDEATHSIG, &death_signal);
  setgroups(0, nullptr);
  // EINVAL: a user namespace that maps no such user. Its root has no rights
  // over scheduling.
  if ((setgid(kNobody) != 0 || setuid(kNobody) != 0) && errno != EINVAL) {
    Die("cannot become nobody");
  }
  // The kernel resets both when the user changes.
  prctl(PR_SET_PDEATHSIG, death_signal);
  prctl(PR_SET_DUMPABLE, 1);
}

void GrowFutexHash() {
  // PR_FUTEX_HASH and PR_FUTEX_HASH_SET_SLOTS, from Linux 6.17. Older kernels
  // refuse, and have one large hash for all processes.
  constexpr int kFutexHash = 78;
  constexpr uint64_t kSetSlots = 1;
  prctl(kFutexHash, kSetSlots, uint64_t{32768}, uint64_t{0}, uint64_t{0});
}

int64_t SpinsFor(absl::Duration duration) {
  static const double spins_per_ns = CalibrateSpinsPerNs();
  return std::llround(spins_per_ns * absl::ToDoubleNanoseconds(duration));
}

void BlockFor(absl::Duration duration) {
  timespec left = absl::ToTimespec(duration);
  while (nanosleep(&left, &left) != 0 && errno == EINTR) {
  }
}

}  // namespace baton::bench
