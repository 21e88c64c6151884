#include "tools/doctor/checks.h"

#include <linux/bpf.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cstring>
#include <functional>
#include <iterator>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernel_shim/affinity.h"
#include "kernel_shim/futex.h"
#include "kernel_shim/limits.h"
#include "kernel_shim/proc.h"
#include "kernel_shim/rseq.h"
#include "kernel_shim/signals.h"
#include "kernel_shim/standing.h"
#include "kernel_shim/syscall.h"
#include "kernel_shim/thread.h"
#include "runtime/base/config.h"

namespace baton::doctor {
namespace {

using internal::Config;
using kernel::Syscall;

Finding Fine(std::string name, std::string detail) {
  return {.name = std::move(name), .detail = std::move(detail)};
}

// Completes a finding whose other fields describe the feature's absence.
Finding Unless(bool works, std::string benefit, Finding absence) {
  if (works) return Fine(std::move(absence.name), std::move(benefit));
  absence.verdict = Verdict::kLimited;
  return absence;
}

std::string Refusal(const char* call, intptr_t result) {
  return absl::StrCat(call, ": ", std::strerror(static_cast<int>(-result)));
}

std::string Allow(const char* call) {
  return absl::StrCat("allow ", call, " in the seccomp profile");
}

// For what a thread cannot undo. False if no thread can be created.
bool TryOnThread(std::function<bool()> attempt) {
  bool worked = false;
  std::function<void()> body = [&] { worked = attempt(); };
  kernel::Thread thread;
  thread.Start(
      size_t{64} << 10,
      [](void* run) { (*static_cast<std::function<void()>*>(run))(); }, &body);
  thread.Join();
  return worked;
}

Finding CheckOptions(const absl::StatusOr<Config>& config) {
  if (!config.ok()) {
    return {.name = "options",
            .verdict = Verdict::kError,
            .detail = std::string(config.status().message()),
            .cost = "baton does not start",
            .fix = "correct the variable, or unset it"};
  }
  constexpr const char* kModes[] = {"auto", "signal", "tick", "cooperative"};
  return Fine(
      "options",
      absl::StrCat(config->slots, config->slots == 1 ? " slot, " : " slots, ",
                   absl::FormatDuration(absl::Nanoseconds(config->slice)),
                   " slice, ", kModes[static_cast<int>(config->preemption)],
                   " preemption, ", config->stack_size >> 10, " KiB stacks"));
}

Finding CheckPinning(const Config& config) {
  Finding absence = {
      .name = "pinning",
      .detail = "off, because of BATON_PINNING or the quota",
      .fallback = "unpinned slots",
      .cost =
          "handoffs cross CPUs and take a few times as long, and blocking "
          "calls are noticed later",
      .fix = "set BATON_PINNING=on if the process has its CPUs to itself"};
  const bool allowed = kernel::SetAffinity(0, config.cpus);
  if (!allowed) {
    absence.detail = "sched_setaffinity is refused";
    absence.fix = Allow("sched_setaffinity");
  }
  return Unless(allowed && config.pinning != Pinning::kOff,
                "a handoff stays on its CPU", std::move(absence));
}

Finding CheckThreads(const Config& config, const std::string& root) {
  const kernel::ThreadLimit limit =
      kernel::TightestThreadLimit(config.stack_size, root);
  Finding absence = {
      .name = "threads",
      .detail = absl::StrCat("max_threads is ", config.max_threads, "; ",
                             limit.name, " allows ", limit.count),
      .fallback = "further fibers stay queued",
      .cost = "fewer fibers can be waiting at once",
      .fix = absl::StrCat("raise ", limit.name)};
  if (!TryOnThread([] { return true; })) {
    return {.name = "threads",
            .verdict = Verdict::kError,
            .detail = "no thread can be created; " + absence.detail,
            .cost = "baton does not start",
            .fix = absence.fix + ", or " + Allow("clone and clone3")};
  }
  return Unless(!config.system_thread_limit && config.max_threads < limit.count,
                absence.detail, absence);
}

Finding CheckRseq() {
  Finding absence = {
      .name = "rseq",
      .detail = "glibc did not register it, or baton has no code for this CPU",
      .fallback = "compare-and-swap run queues",
      .cost = "a few nanoseconds for each fiber queued",
      .fix =
          "build on x86-64 or aarch64 with glibc 2.35 or later, and keep "
          "glibc.pthread.rseq=0 out of GLIBC_TUNABLES"};
  // A kernel that allows the call finds fault with its arguments.
  if (const intptr_t result = Syscall(SYS_rseq); result != -EINVAL) {
    absence.detail = Refusal("rseq", result);
    absence.fix = "use Linux 4.18 or later, and " + Allow("rseq");
  }
  return Unless(kernel::RseqAvailable(), "run queues need no atomic to push",
                std::move(absence));
}

Finding CheckMembarrier() {
  return Unless(
      kernel::RseqFence(), "run queues follow their slots between CPUs",
      {.name = "membarrier",
       .detail = "the rseq fence is missing or refused",
       .fallback = "the slot's inbox, for a slot that has changed CPU",
       .cost = "slower spawns after the cpuset changes",
       .fix = "use Linux 5.10 or later, and " + Allow("membarrier")});
}

Finding CheckProc() {
  return Unless(
      kernel::ThreadProbe().Read(kernel::ThreadId()).has_value(),
      "a sleeping thread can be told from a running one",
      {.name = "proc",
       .detail = "/proc/self/task cannot be read",
       .fallback = "thread CPU clocks",
       .cost =
           "a blocking call is noticed later; quotas, thread limits and busy "
           "neighbours go unseen",
       .fix = "mount /proc, for the process's own pid namespace"});
}

Finding CheckFutexHash() {
  return Unless(kernel::GrowFutexHash(2) != 0,
                "private, and sized to the number of threads",
                {.name = "futex_hash",
                 .detail = "the process cannot have one of its own",
                 .fallback = "the kernel's global hash",
                 .cost = "slower handoffs when thousands of threads sleep",
                 .fix = "use Linux 6.17 or later, and " + Allow("prctl")});
}

Finding CheckGuards() {
  return Unless(kernel::HasLightGuards(),
                "threads beyond an eighth of vm.max_map_count take no mappings",
                {.name = "light_guards",
                 .detail = "MADV_GUARD_INSTALL is missing or refused",
                 .fallback = "mprotect",
                 .cost = "threads beyond an eighth of vm.max_map_count take "
                         "two mappings each, and their overflows are not named",
                 .fix = "use Linux 6.13 or later, and " + Allow("madvise")});
}

// The kernel's scheduling policy, which fibers inherit.
Finding CheckPolicy() {
  const int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
  Finding absence = {.name = "policy",
                     .detail =
                         "SCHED_IDLE or SCHED_BATCH: a thread that wakes "
                         "does not preempt one that computes",
                     .fallback = "the kernel's choice at a watchdog's look",
                     .cost =
                         "work beside a long runner starts late, by up to "
                         "milliseconds",
                     .fix = "run under SCHED_OTHER: chrt --other 0"};
  if (!kernel::IsRealTime()) {
    return Unless(policy != SCHED_BATCH && policy != SCHED_IDLE,
                  "time-shared, so short work preempts a long runner", absence);
  }
  absence.detail = "real-time: the kernel shares no CPU between fibers";
  if (TryOnThread([] { return kernel::BecomePrompt(); })) {
    absence.fallback = "signals, by default at the kernel's tick";
    absence.fix = "set BATON_PREEMPTION=signal, or " + absence.fix;
  } else {
    absence.detail += ", and the watchdog may not have a higher priority";
    absence.fallback = "none under SCHED_FIFO; SCHED_RR's own time slice";
    absence.cost = "a long runner keeps its CPU";
    absence.fix = "raise RLIMIT_RTPRIO above the priority, or " + absence.fix;
  }
  return Unless(false, "", std::move(absence));
}

Finding CheckShortSlices() {
  const bool works = kernel::IsRealTime() || TryOnThread([] {
                       const int64_t slice = kernel::KernelSlice() + 100'000;
                       kernel::SetKernelSlice(0, slice);
                       return kernel::KernelSlice() == slice;
                     });
  return Unless(
      works, "short work gets its CPU promptly",
      {.name = "short_slices",
       .detail = "a thread cannot choose its kernel time slice",
       .fallback = "the kernel's default slice",
       .cost = "work beside a long runner can start milliseconds late",
       .fix = "use Linux 6.12 or later, and " + Allow("sched_setattr")});
}

std::atomic<bool> was_signalled;

Finding CheckSignals(const Config& config) {
  const bool tick = config.preemption == Preemption::kTick;
  if (!tick && config.preemption != Preemption::kSignal) {
    return Fine("signals", "none are needed");
  }
  was_signalled = false;
  kernel::InstallPreemptHandler([] { was_signalled = true; });
  const bool works = TryOnThread([tick] {
    if (tick) return kernel::TickSignal().Arm(kernel::ThreadId());
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, nullptr);
    kernel::SendPreemptSignal(kernel::ThreadId());
    return was_signalled.load();
  });
  return Unless(works, "a long runner can be preempted",
                {.name = "signals",
                 .detail = "SIGURG cannot be sent",
                 .fallback = "a long runner loses its slot, but runs on",
                 .cost = "long runners are not stopped, as in the default mode",
                 .fix = Allow(tick ? "timer_create" : "rt_tgsigqueueinfo") +
                        ", and raise RLIMIT_SIGPENDING"});
}

// Loads a tracing program that does nothing, and never attaches it.
intptr_t TryLoadingBpf() {
  const bpf_insn program[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                              {.code = BPF_JMP | BPF_EXIT}};
  bpf_attr attr;
  std::memset(&attr, 0, sizeof attr);
  attr.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT;
  attr.insn_cnt = std::size(program);
  attr.insns = reinterpret_cast<uintptr_t>(program);
  attr.license = reinterpret_cast<uintptr_t>("GPL");
  const intptr_t fd = Syscall(SYS_bpf, BPF_PROG_LOAD, &attr, sizeof attr);
  if (fd >= 0) Syscall(SYS_close, fd);
  return fd;
}

bool IsAdministrator() {
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
  Syscall(SYS_capget, &header, &sets);
  return (sets[0].effective & CAP_TO_MASK(CAP_SYS_ADMIN)) != 0;
}

Finding CheckBpf() {
  Finding absence = {
      .name = "bpf",
      .detail = "/sys/kernel/btf/vmlinux cannot be read",
      .fallback = "baton stats and baton dump",
      .cost = "no baton trace; programs that use baton lose nothing",
      .fix = "mount /sys, on a kernel built with CONFIG_DEBUG_INFO_BTF"};
  const intptr_t result = TryLoadingBpf();
  const bool has_rights = result >= 0 && IsAdministrator();
  if (!has_rights) {
    absence.detail =
        result < 0 ? Refusal("bpf", result)
                   : "programs load, but may not attach to a process's probes";
    absence.fix =
        "trace as root, or with CAP_BPF, CAP_PERFMON and CAP_SYS_ADMIN, and " +
        Allow("bpf");
  }
  return Unless(has_rights && access("/sys/kernel/btf/vmlinux", R_OK) == 0,
                "tracing programs can be loaded", std::move(absence));
}

}  // namespace

Finding JudgeQuota(std::optional<double> quota, int cpus) {
  const std::string detail =
      absl::StrCat(cpus, cpus == 1 ? " CPU" : " CPUs", " allowed, ",
                   quota ? absl::StrCat("quota of ", *quota) : "no quota");
  return Unless(
      !quota || *quota >= cpus, detail,
      {.name = "quota",
       .detail = detail,
       .fallback = "by default only as many slots as the quota covers; they "
                   "never spin",
       .cost = "once the quota is spent, the kernel stops every fiber until "
               "the next period",
       .fix = "give the container whole CPUs (docker --cpuset-cpus, or "
              "Kubernetes' static CPU manager) in place of a quota"});
}

std::vector<Finding> Examine(const std::string& root) {
  const absl::StatusOr<Config> config = internal::ResolveConfig({}, root);
  std::vector<Finding> findings = {CheckOptions(config)};
  if (config.ok()) {
    findings.insert(findings.end(),
                    {JudgeQuota(kernel::CpuQuota(root), config->cpus.Count()),
                     CheckPinning(*config), CheckThreads(*config, root)});
    // The checks that follow need a thread.
    if (findings.back().verdict != Verdict::kError) {
      findings.insert(findings.end(),
                      {CheckSignals(*config), Fine("sched_idle", "not needed"),
                       CheckPolicy(), CheckShortSlices()});
    }
  }
  findings.insert(findings.end(),
                  {CheckProc(), CheckRseq(), CheckMembarrier(),
                   Fine("epoll_pwait2", "not needed"), CheckFutexHash(),
                   CheckGuards(), CheckBpf()});
  return findings;
}

}  // namespace baton::doctor
