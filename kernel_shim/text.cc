#include "kernel_shim/text.h"

#include <algorithm>
#include <charconv>

#include "kernel_shim/affinity.h"

namespace baton::kernel {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr std::string_view kSpace = " \t\n";

// Removes and returns what precedes the first `separator`, or everything.
std::string_view TakeUntil(std::string_view& text, char separator) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(part.size() + 1, text.size()));
  return part;
}

std::string_view TakeWord(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  const std::string_view word = text.substr(0, text.find_first_of(kSpace));
  text.remove_prefix(word.size());
  return word;
}

void SkipWords(std::string_view& text, int count) {
  while (count-- > 0) TakeWord(text);
}

bool ListHas(std::string_view list, std::string_view item) {
  while (!list.empty()) {
    if (TakeUntil(list, ',') == item) return true;
  }
  return false;
}

// Undoes mountinfo's octal escapes, and makes "/" empty so that paths join.
std::string MountPath(std::string_view text) {
  std::string path;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = text[i];
    if (byte == '\\' && i + 3 < text.size()) {
      std::from_chars(&text[i + 1], &text[i + 1] + 3, byte, 8);
      i += 3;
    }
    path.push_back(static_cast<char>(byte));
  }
  return path == "/" ? "" : path;
}

struct Membership {
  bool v1;
  std::string_view path;  // Empty for the root.
};

std::optional<Membership> FindMembership(std::string_view controller,
                                         std::string_view cgroups) {
  std::optional<Membership> unified;
  while (!cgroups.empty()) {
    // ID:CONTROLLERS:PATH
    std::string_view line = TakeUntil(cgroups, '\n');
    const std::string_view id = TakeUntil(line, ':');
    const std::string_view controllers = TakeUntil(line, ':');
    // A cgroup outside the process's cgroup namespace cannot be seen.
    if (!line.starts_with('/') || line == "/.." || line.starts_with("/../")) {
      continue;
    }
    if (line == "/") line = {};
    if (ListHas(controllers, controller)) return Membership{true, line};
    if (id == "0") unified = Membership{false, line};
  }
  return unified;
}

}  // namespace

std::optional<int64_t> ParseCount(std::string_view text) {
  const std::string_view word = TakeWord(text);
  const char* const end = word.data() + word.size();
  int64_t value = 0;
  const auto [stop, error] = std::from_chars(word.data(), end, value);
  if (error != std::errc() || stop != end || value < 0 ||
      !TakeWord(text).empty()) {
    return std::nullopt;
  }
  return value;
}

std::optional<std::string_view> StatusField(std::string_view status,
                                            std::string_view key) {
  TakeUntil(status, '\n');
  while (status.find('\n') != kNotFound) {
    std::string_view line = TakeUntil(status, '\n');
    if (line.starts_with(key) && line.substr(key.size()).starts_with(':')) {
      line.remove_prefix(key.size() + 1);
      return TakeWord(line);
    }
  }
  return std::nullopt;
}

std::optional<int> ParseLastCpu(std::string_view stat) {
  // Field 2 is the name, which may itself hold spaces and brackets.
  const size_t name_end = stat.rfind(')');
  if (name_end == kNotFound) return std::nullopt;
  stat.remove_prefix(name_end + 1);
  constexpr int kProcessorField = 39;
  SkipWords(stat, kProcessorField - 3);
  const std::optional<int64_t> cpu = ParseCount(TakeWord(stat));
  if (!cpu || *cpu >= CpuSet::kMaxCpus) return std::nullopt;
  return static_cast<int>(*cpu);
}

std::vector<int64_t> ParseBusyTicks(std::string_view stat) {
  // user (with guests), nice, system, idle, iowait, irq, softirq
  constexpr bool kIsBusy[] = {true, true, true, false, false, true, true};
  std::vector<int64_t> ticks;
  while (stat.starts_with("cpu")) {
    std::string_view line = TakeUntil(stat, '\n');
    const std::optional<int64_t> cpu = ParseCount(TakeWord(line).substr(3));
    if (!cpu || *cpu >= CpuSet::kMaxCpus) continue;
    int64_t busy = 0;
    for (const bool is_busy : kIsBusy) {
      const int64_t field = ParseCount(TakeWord(line)).value_or(0);
      if (is_busy) busy += std::min(field, INT64_MAX - busy);
    }
    ticks.resize(std::max<size_t>(ticks.size(), *cpu + 1));
    ticks[*cpu] = busy;
  }
  return ticks;
}

std::optional<double> ParseCpuMax(std::string_view text) {
  const int64_t quota = ParseCount(TakeWord(text)).value_or(0);
  const int64_t period = ParseCount(text).value_or(0);
  if (quota == 0 || period == 0) return std::nullopt;
  return static_cast<double>(quota) / static_cast<double>(period);
}

std::vector<std::string> CgroupDirectories(std::string_view controller,
                                           std::string_view cgroups,
                                           std::string_view mountinfo) {
  const std::optional<Membership> member = FindMembership(controller, cgroups);
  std::vector<std::string> best;
  while (member && !mountinfo.empty()) {
    // ID PARENT DEVICE ROOT MOUNT_POINT OPTIONS... - TYPE SOURCE SUPER_OPTIONS
    std::string_view line = TakeUntil(mountinfo, '\n');
    const size_t dash = line.find(" - ");
    if (dash == kNotFound) continue;
    std::string_view filesystem = line.substr(dash + 3);
    const std::string_view type = TakeUntil(filesystem, ' ');
    TakeUntil(filesystem, ' ');
    if (member->v1 ? type != "cgroup" || !ListHas(filesystem, controller)
                   : type != "cgroup2") {
      continue;
    }
    SkipWords(line, 3);
    const std::string root = MountPath(TakeWord(line));
    const std::string mount_point = MountPath(TakeWord(line));
    if (!member->path.starts_with(root)) continue;
    std::string_view below = member->path.substr(root.size());
    if (!below.empty() && !below.starts_with('/')) continue;

    std::vector<std::string> directories;
    for (; !below.empty(); below = below.substr(0, below.rfind('/'))) {
      directories.push_back(mount_point + std::string(below));
    }
    directories.push_back(mount_point);
    // Of several mounts, take the one that shows the most ancestors.
    if (directories.size() >= best.size()) best = std::move(directories);
  }
  return best;
}

}  // namespace baton::kernel
