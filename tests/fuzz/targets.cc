#include "tests/fuzz/targets.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "kernel_shim/affinity.h"
#include "kernel_shim/text.h"
#include "runtime/base/config.h"
#include "runtime/base/parse.h"
#include "runtime/io/address.h"
#include "tests/fuzz/fake_process.h"
#include "tools/inspect/target.h"

namespace baton::fuzz {
namespace {

void Require(bool condition, const char* promise) {
  if (condition) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

bool IsOneLine(std::string_view text) {
  return std::none_of(text.begin(), text.end(),
                      [](unsigned char c) { return c < ' '; });
}

bool FuzzDuration(std::string_view input) {
  const std::optional<absl::Duration> value = internal::ParseDuration(input);
  if (!value) return false;
  Require(
      *value >= absl::ZeroDuration() && *value < absl::Hours(24 * 365 * 291),
      "a duration is in range");
  const std::string text = std::to_string(absl::ToInt64Nanoseconds(*value));
  Require(internal::ParseDuration(text + "ns") == value, "it reads back");
  return true;
}

bool FuzzSize(std::string_view input) {
  const std::optional<uint64_t> size = internal::ParseSize(input);
  if (const std::optional<int64_t> number = internal::ParseWholeNumber(input)) {
    Require(size == static_cast<uint64_t>(*number), "a whole number is a size");
  }
  if (!size) return false;
  Require(*size <= uint64_t{1} << 62, "a size is in range");
  Require(internal::ParseSize(std::to_string(*size)) == size, "it reads back");
  return true;
}

// The first byte chooses the variable.
bool FuzzOptions(std::string_view input) {
  constexpr const char* kVariables[] = {
      "BATON_SLOTS",   "BATON_TIME_SLICE",  "BATON_PREEMPTION",
      "BATON_PINNING", "BATON_MAX_THREADS", "BATON_STACK_SIZE"};
  if (input.empty()) return false;
  const char* const variable = kVariables[static_cast<uint8_t>(input[0]) % 6];
  // putenv, because setenv keeps every value for ever.
  std::string entry = variable + ("=" + std::string(input.substr(1)));
  putenv(entry.data());
  const absl::StatusOr<internal::Config> config =
      internal::ResolveConfig({}, "/dev/null");
  unsetenv(variable);
  if (!config.ok()) {
    const std::string message(config.status().message());
    Require(message.starts_with(variable), "an error names the variable");
    Require(message.size() < 400 && IsOneLine(message), "in one short line");
    return false;
  }
  Require(config->slots >= 1 && config->slots <= 1024 &&
              config->slice >= 20'000 && config->max_threads >= 1 &&
              config->max_threads <= 1'000'000 &&
              config->preemption <= Preemption::kCooperative &&
              config->stack_size >= 1 << 16 && config->stack_size <= 1 << 30,
          "every setting is in range");
  return true;
}

// /proc/self/cgroup, a '|', and /proc/self/mountinfo.
bool FuzzCgroup(std::string_view input) {
  const std::string_view cgroups = input.substr(0, input.find('|'));
  const std::vector<std::string> directories =
      kernel::CgroupDirectories("cpu", cgroups, input.substr(cgroups.size()));
  for (size_t i = 1; i < directories.size(); ++i) {
    Require(directories[i - 1].starts_with(directories[i] + "/"),
            "each directory is the parent of the last");
  }
  return !directories.empty();
}

bool FuzzProc(std::string_view input) {
  const std::optional<double> quota = kernel::ParseCpuMax(input);
  Require(!quota || (*quota > 0 && std::isfinite(*quota)), "a quota is usable");
  Require(kernel::ParseCount(input).value_or(0) >= 0, "no count is negative");
  const std::optional<int> cpu = kernel::ParseLastCpu(input);
  Require(!cpu || kernel::CpuSet::Only(*cpu).Has(*cpu), "a CPU is in range");
  const auto state = kernel::StatusField(input, "State");
  Require(!state || state->find('\n') == std::string_view::npos,
          "a field ends with its line");
  const std::vector<int64_t> ticks = kernel::ParseBusyTicks(input);
  Require(ticks.size() <= kernel::CpuSet::kMaxCpus, "CPUs are bounded");
  for (const int64_t busy : ticks) Require(busy >= 0, "no time is negative");
  return quota || cpu || state || !ticks.empty();
}

bool FuzzAddress(std::string_view input) {
  Require(IsOneLine(internal::QuoteAddress(input)), "a quote is one line");
  const absl::StatusOr<internal::ParsedAddress> parsed =
      internal::ParseAddress(input);
  if (!parsed.ok()) return false;
  Require(parsed->name.find('\0') == std::string::npos, "a name has no NUL");
  if (parsed->name.empty()) return true;
  // Numeric hosts and paths only: nothing is looked up or connected to.
  const auto found = internal::Resolve(*parsed, internal::AddressUse::kListen,
                                       /*look_up=*/false);
  if (!found.ok() || found->empty()) return true;
  const auto again =
      internal::ParseAddress(internal::FormatAddress(found->front()));
  Require(again.ok() && again->port == parsed->port &&
              (!parsed->is_unix || again->name == parsed->name),
          "an address reads back");
  return true;
}

bool FuzzRemote(std::string_view input) {
  MapProgram(input);
  const absl::StatusOr<inspect::Target> target =
      inspect::Target::Find(getpid());
  if (!target.ok()) return false;
  const absl::StatusOr<Stats> stats = target->ReadStats();
  const absl::StatusOr<internal::Dump> dump = target->ReadDump();
  Require(stats.ok() && dump.ok(), "a bad pointer is no error");
  Require(stats->slots <= 1024 && stats->idle_slots <= stats->slots,
          "slots are bounded");
  std::string table =
      internal::FormatDump(*dump, [](std::string_view) { return "name"; });
  std::erase(table, '\n');
  Require(IsOneLine(table), "only names need escaping");
  return dump->entries.size() == 2;
}

}  // namespace

const std::vector<Target>& Targets() {
  static const std::vector<Target> targets = {
      {"duration", FuzzDuration, {"500us", " 1h 30.5m", "1,000,000 \u00b5s"}},
      {"size", FuzzSize, {"256k", "1.5 GiB", "4,194,304t", "+10_000"}},
      {"options",
       FuzzOptions,
       {"01024", "10.5ms", "2tick", "3off", "420,000", "51MiB"}},
      {"cgroup",
       FuzzCgroup,
       {"0::/a/b\n|3 2 0:9 / /cg rw shared:4 - cgroup2 cgroup2 rw\n",
        "2:cpu,x:/d/e\n0::/\n|3 2 0:9 /d /c\\040g rw - cgroup none rw,cpu\n"}},
      {"proc",
       FuzzProc,
       {"50000 100000\n", "Name:\tx\nState:\tR (running)\n",
        "cpu  1 2\ncpu0 9223372036854775807 2 3 4 5 6 7 8\ncpu4095 1\nintr\n",
        "7 (a) b) S 4 5 6 7 8 9 0 1 2 3 4 5 6 7 8 9 0 1 2 3 4 5 6 7 8 9 0 1 2 "
        "3 4 5 6 7 8 1 0\n"}},
      {"address",
       FuzzAddress,
       {"127.0.0.1:80", "[::1%1]:65535", ":0", "localhost:443", "unix:@name",
        "/" + std::string(106, 'p')}},
      {"remote", FuzzRemote, {FakeProgram()}},
  };
  return targets;
}

}  // namespace baton::fuzz
