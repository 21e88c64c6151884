#include "runtime/base/config.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "kernel_shim/limits.h"
#include "kernel_shim/standing.h"
#include "kernel_shim/thread.h"
#include "runtime/base/parse.h"
#include "runtime/policy/params.h"
#include "runtime/policy/seating.h"

namespace baton::internal {
namespace {

constexpr int kDefaultMaxThreads = 10'000;

std::optional<int64_t> ParseNanos(std::string_view text) {
  const std::optional<absl::Duration> duration = ParseDuration(text);
  if (!duration) return std::nullopt;
  return absl::ToInt64Nanoseconds(*duration);
}

std::optional<int64_t> ParseBytes(std::string_view text) {
  return ParseSize(text);
}

std::optional<int64_t> ParsePreemption(std::string_view text) {
  if (text == "0") return 0;
  if (text == "signal") return static_cast<int>(Preemption::kSignal);
  if (text == "tick") return static_cast<int>(Preemption::kTick);
  if (text == "cooperative") return static_cast<int>(Preemption::kCooperative);
  return std::nullopt;
}

std::optional<int64_t> ParsePinning(std::string_view text) {
  if (text == "on" || text == "true" || text == "yes" || text == "1") {
    return static_cast<int>(Pinning::kOn);
  }
  if (text == "off" || text == "false" || text == "no" || text == "0") {
    return static_cast<int>(Pinning::kOff);
  }
  return std::nullopt;
}

// Every setting is resolved as a number, of which zero means automatic.
struct Setting {
  const char* option;
  const char* variable;
  std::optional<int64_t> (*parse)(std::string_view);
  int64_t min;
  int64_t max;
  const char* accepts;
};

constexpr Setting kSlots = {
    .option = "slots",
    .variable = "BATON_SLOTS",
    .parse = ParseWholeNumber,
    .min = 1,
    .max = 1024,
    .accepts = "a whole number from 1 to 1024",
};
constexpr Setting kTimeSlice = {
    .option = "time_slice",
    .variable = "BATON_TIME_SLICE",
    .parse = ParseNanos,
    .min = 20'000,
    .max = 86'400'000'000'000,
    .accepts = "a duration from 20us to 24h, with its unit, such as 500us",
};
constexpr Setting kPreemption = {
    .option = "preemption",
    .variable = "BATON_PREEMPTION",
    .parse = ParsePreemption,
    .min = static_cast<int>(Preemption::kSignal),
    .max = static_cast<int>(Preemption::kCooperative),
    .accepts = "auto, signal, tick or cooperative",
};
constexpr Setting kPinning = {
    .option = "pinning",
    .variable = "BATON_PINNING",
    .parse = ParsePinning,
    .min = static_cast<int>(Pinning::kOn),
    .max = static_cast<int>(Pinning::kOff),
    .accepts = "auto, on or off",
};
constexpr Setting kMaxThreads = {
    .option = "max_threads",
    .variable = "BATON_MAX_THREADS",
    .parse = ParseWholeNumber,
    .min = 1,
    .max = 1'000'000,
    .accepts = "a whole number from 1 to 1000000",
};
constexpr Setting kStackSize = {
    .option = "stack_size",
    .variable = "BATON_STACK_SIZE",
    .parse = ParseBytes,
    .min = 64 << 10,
    .max = 1 << 30,
    .accepts = "a size from 64KiB to 1GiB, such as 256KiB",
};

std::string Variable(const char* name) {
  const char* const value = secure_getenv(name);
  return value != nullptr ? value : "";
}

// Reads settings, and keeps the first error.
class SettingReader {
 public:
  // The option unless it is zero, else the variable, else zero. `shown` is how
  // an error quotes the option.
  int64_t Read(const Setting& setting, int64_t option, std::string shown = "") {
    if (option != 0) {
      if (option >= setting.min && option <= setting.max) return option;
      if (shown.empty()) shown = absl::StrCat(option);
      return Fail(setting, absl::StrCat("Options::", setting.option), shown);
    }
    const std::string raw = Variable(setting.variable);
    const std::string text = NormalizeSetting(raw);
    if (text.empty() || text == "auto") return 0;
    const int64_t value = setting.parse(text).value_or(-1);
    if (value == 0 || (value >= setting.min && value <= setting.max)) {
      return value;
    }
    return Fail(setting, setting.variable,
                absl::StrCat("\"", absl::Utf8SafeCEscape(raw.substr(0, 64)),
                             raw.size() > 64 ? "...\"" : "\""));
  }

  const absl::Status& status() const { return status_; }

 private:
  int64_t Fail(const Setting& setting, const std::string& name,
               const std::string& value) {
    status_.Update(absl::InvalidArgumentError(
        absl::StrCat(name, " is ", value, ", but must be ", setting.accepts)));
    return 0;
  }

  absl::Status status_;
};

void FitToThreadLimit(const kernel::ThreadLimit& limit, Config& config) {
  config.system_thread_limit = limit.count / 2 < kDefaultMaxThreads;
  config.max_threads = static_cast<int>(
      std::clamp<int64_t>(limit.count / 2, 1, kDefaultMaxThreads));
  config.thread_limit_name =
      config.system_thread_limit ? limit.name : "the default max_threads";
}

}  // namespace

void FitToCpus(Config& config) {
  const int allowed = config.cpus.Count();
  const int usable = SlotsFor(allowed, config.quota);
  if (config.most_slots != 0)
    config.slots = std::min(usable, config.most_slots);
  // Containers under a quota share their CPUs, and would all pick the same few.
  const bool shared = usable < allowed && config.slots < allowed;
  config.pinning = config.asked_pinning == Pinning::kAuto && shared
                       ? Pinning::kOff
                       : config.asked_pinning;
  config.may_spin =
      allowed > 1 &&
      (!config.quota || *config.quota >= std::max(allowed, config.slots));
}

absl::StatusOr<Config> ResolveConfig(const Options& options,
                                     const std::string& root) {
  // A fraction of a nanosecond is out of range, not automatic.
  int64_t slice = absl::ToInt64Nanoseconds(options.time_slice);
  if (slice == 0 && options.time_slice != absl::ZeroDuration()) slice = 1;

  SettingReader reader;
  Config config;
  config.slots = static_cast<int>(reader.Read(kSlots, options.slots));
  config.slice =
      reader.Read(kTimeSlice, slice, absl::FormatDuration(options.time_slice));
  config.preemption = static_cast<Preemption>(
      reader.Read(kPreemption, static_cast<int>(options.preemption)));
  config.asked_pinning = static_cast<Pinning>(
      reader.Read(kPinning, static_cast<int>(options.pinning)));
  config.max_threads =
      static_cast<int>(reader.Read(kMaxThreads, options.max_threads));
  config.stack_size =
      reader.Read(kStackSize, static_cast<int64_t>(options.stack_size),
                  absl::StrCat(options.stack_size));
  if (!reader.status().ok()) return reader.status();

  if (config.slice == 0) config.slice = kDefaultSlice;
  // The kernel never shares a CPU between real-time threads of one priority.
  config.real_time = kernel::IsRealTime();
  if (config.preemption == Preemption::kAuto && config.real_time) {
    config.preemption = Preemption::kTick;
  }
  if (config.stack_size == 0) {
    config.stack_size = std::clamp<size_t>(kernel::DefaultStackSize(),
                                           kStackSize.min, kStackSize.max);
  }
  const kernel::ThreadLimit limit =
      kernel::TightestThreadLimit(config.stack_size, root);
  if (config.slots == 0) {
    // Half of the limit is left for the main thread, the spawner and two
    // threads a slot: its watchdog, and one that waits for its sockets.
    config.most_slots = static_cast<int>(
        std::clamp<int64_t>((limit.count / 2 - 2) / 2, 1, kSlots.max));
  }
  config.cpus = kernel::CpuSet::Of(0);
  config.quota = kernel::CpuQuota(root);
  FitToCpus(config);
  if (config.max_threads == 0) {
    FitToThreadLimit(limit, config);
  } else {
    config.thread_limit_name = options.max_threads != 0 ? "Options::max_threads"
                                                        : kMaxThreads.variable;
  }
  config.watchdog = Variable("BATON_INTERNAL_NO_WATCHDOG") != "1";
  return config;
}

}  // namespace baton::internal
