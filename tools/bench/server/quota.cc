#include "tools/bench/server/quota.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tools/bench/harness/suite.h"

namespace baton::bench {
namespace {

constexpr int kPeriodMicros = 100'000;

bool Write(const std::string& path, const std::string& text) {
  // Opening it to read as well makes no file where there is none.
  return (std::fstream(path) << text << std::flush).good();
}

bool ListsCpu(const std::string& controllers, char separator) {
  return absl::c_linear_search(absl::StrSplit(controllers, separator), "cpu");
}

// A cgroup whose children have the CPU controller, or the empty string. In v2
// that cannot be one that has processes, unless it is the root.
std::string FindParent() {
  std::filesystem::path unified;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    if (ListsCpu(fields[1], ',')) return "/sys/fs/cgroup/cpu" + fields[2];
    if (fields[1].empty()) unified = fields[2];
  }
  for (const std::filesystem::path& path : {unified, unified.parent_path()}) {
    std::string directory = "/sys/fs/cgroup" + path.string();
    std::string enabled;
    std::getline(std::ifstream(directory + "/cgroup.subtree_control"), enabled);
    if (ListsCpu(enabled, ' ')) return directory;
  }
  return "";
}

}  // namespace

CpuQuota::~CpuQuota() {
  if (!directory_.empty()) rmdir(directory_.c_str());
}

absl::Status CpuQuota::Create(int cpus) {
  const std::string parent = FindParent();
  if (parent.empty()) return Skip("no cgroup here offers the CPU controller");
  // Always the same name, so that the next run removes what a killed one left.
  const std::string directory = parent + "/baton-bench";
  if (mkdir(directory.c_str(), 0755) != 0 && errno != EEXIST) {
    return Skip("a quota needs the right to make a cgroup in " + parent);
  }
  directory_ = directory;
  const std::string period = absl::StrCat(kPeriodMicros);
  const std::string quota = absl::StrCat(cpus * kPeriodMicros);
  if (Write(directory + "/cpu.max", quota + " " + period) ||
      (Write(directory + "/cpu.cfs_period_us", period) &&
       Write(directory + "/cpu.cfs_quota_us", quota))) {
    return absl::OkStatus();
  }
  return Skip("cannot set a quota in " + directory);
}

bool CpuQuota::Enter() const {
  return Write(directory_ + "/cgroup.procs", "0");
}

}  // namespace baton::bench
