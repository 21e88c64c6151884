// What the process's container and resource limits allow it.

#ifndef BATON_KERNEL_SHIM_LIMITS_H_
#define BATON_KERNEL_SHIM_LIMITS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace baton::kernel {

// The CPU quota, in CPUs, of the one cgroup (v1 or v2) in `directory`.
std::optional<double> CgroupCpuQuota(const std::string& directory);

// In both functions below, `root` is put before every path that is read.

// The tightest CPU quota, in CPUs, on the process's cgroup (v1 or v2) and the
// ancestors that it can see.
std::optional<double> CpuQuota(const std::string& root = "");

struct ThreadLimit {
  int64_t count;
  std::string name;  // As an administrator knows it, such as "pids.max".
};

// The lowest ceiling on threads with stacks of `stack_size` bytes (0: a
// pthread's). Other threads and processes may be using part of it.
ThreadLimit TightestThreadLimit(size_t stack_size = 0,
                                const std::string& root = "");

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_LIMITS_H_
