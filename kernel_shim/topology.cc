#include "kernel_shim/topology.h"

#include <cstdint>
#include <optional>
#include <string_view>

#include "kernel_shim/affinity.h"
#include "kernel_shim/files.h"
#include "kernel_shim/text.h"

namespace baton::kernel {
namespace {

std::optional<int> ParseId(std::string_view text) {
  const std::optional<int64_t> id = ParseCount(text);
  if (!id || *id >= CpuSet::kMaxCpus) return std::nullopt;
  return static_cast<int>(*id);
}

// The kernel prints a list of CPUs in ascending order, such as "4-7,52-55".
std::optional<int> LowestCpuIn(const std::string& path) {
  const std::string list = ReadKernelFile(path);
  return ParseId(list.substr(0, list.find_first_of(",-")));
}

// The kernel numbers a CPU's caches without gaps, from the innermost outwards.
std::optional<int> LastLevelCache(const std::string& cpu_directory) {
  std::optional<int> id;
  for (int index = 0;; ++index) {
    const std::optional<int> outer =
        LowestCpuIn(cpu_directory + "/cache/index" + std::to_string(index) +
                    "/shared_cpu_list");
    if (!outer) return id;
    id = outer;
  }
}

// A CPU's directory has one link to a node, named as the node is.
int Node(const std::string& cpu_directory) {
  constexpr std::string_view kPrefix = "node";
  for (const std::string& name : KernelFile(cpu_directory.c_str()).List()) {
    if (!name.starts_with(kPrefix)) continue;
    if (const auto node = ParseId(name.substr(kPrefix.size()))) return *node;
  }
  return 0;
}

}  // namespace

CpuPlace PlaceOfCpu(int cpu, const std::string& root) {
  const std::string system = root + "/sys/devices/system";
  const std::string directory = system + "/cpu/cpu" + std::to_string(cpu);
  const int node = Node(directory);
  std::optional<int> cache = LastLevelCache(directory);
  if (!cache) {
    cache =
        LowestCpuIn(system + "/node/node" + std::to_string(node) + "/cpulist");
  }
  const std::optional<int> core =
      LowestCpuIn(directory + "/topology/thread_siblings_list");
  return {.core = core.value_or(cpu), .cache = cache.value_or(0), .node = node};
}

}  // namespace baton::kernel
