// Turns Options, BATON_* variables and the machine's limits into the settings
// that the scheduler runs with.

#ifndef BATON_RUNTIME_BASE_CONFIG_H_
#define BATON_RUNTIME_BASE_CONFIG_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "baton/runtime.h"
#include "kernel_shim/affinity.h"

namespace baton::internal {

struct Config {
  // Whether an overrunning fiber is stopped. If not, it only loses its slot.
  bool stops_fibers() const { return preemption != Preemption::kAuto; }
  // Whether a holder is pinned even while that gains nothing.
  bool always_pins() const { return pinning == Pinning::kOn || stops_fibers(); }

  int slots = 0;       // At the start.
  int most_slots = 0;  // If not zero, their number follows the CPUs up to this.
  int64_t slice = 0;   // Nanoseconds.
  Preemption preemption = Preemption::kAuto;
  Pinning asked_pinning = Pinning::kAuto;
  Pinning pinning = Pinning::kOff;  // kAuto starts out pinned.
  int max_threads = 0;
  std::string thread_limit_name;     // What set max_threads, for a message.
  bool system_thread_limit = false;  // It was a limit of the system's.
  size_t stack_size = 0;
  bool may_spin = false;  // Spinning neither holds up work nor uses up a quota.
  bool real_time = false;       // Under SCHED_FIFO or SCHED_RR.
  bool watchdog = true;         // Tests turn off its looks, and all retakes.
  kernel::CpuSet cpus;          // The caller's.
  std::optional<double> quota;  // In CPUs.
};

// Sets `slots`, if it is automatic, and what follows from it, for `cpus` and
// `quota`. ResolveConfig has done so for those at the start.
void FitToCpus(Config& config);

// InvalidArgument names the setting, its value and what it accepts. `root` is
// put before the paths of /proc and cgroup files.
absl::StatusOr<Config> ResolveConfig(const Options& options,
                                     const std::string& root = "");

}  // namespace baton::internal

#endif  // BATON_RUNTIME_BASE_CONFIG_H_
