// Pure parsers for the kernel's text files. They take any bytes, and answer
// "nothing" to what they do not understand.

#ifndef BATON_KERNEL_SHIM_TEXT_H_
#define BATON_KERNEL_SHIM_TEXT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton::kernel {

// These three do not allocate.

// A decimal number, not negative, with nothing but white space around it.
std::optional<int64_t> ParseCount(std::string_view text);

// The first word of `key`'s value in /proc/PID/status or /proc/meminfo. The
// first line is passed over, as is an unfinished one: `status` may be a part.
std::optional<std::string_view> StatusField(std::string_view status,
                                            std::string_view key);

// The CPU that a thread last ran on, from /proc/PID/stat.
std::optional<int> ParseLastCpu(std::string_view stat);

// From /proc/stat: the clock ticks that each CPU has spent running anything, by
// CPU number. Time stolen by a hypervisor is left out.
std::vector<int64_t> ParseBusyTicks(std::string_view stat);

// A quota in CPUs from "QUOTA PERIOD", as in cgroup v2's cpu.max.
std::optional<double> ParseCpuMax(std::string_view text);

// The directories of the process's cgroup for `controller` and of its visible
// ancestors, innermost first, from /proc/self/cgroup and /proc/self/mountinfo.
// A v1 hierarchy that has the controller wins over v2.
std::vector<std::string> CgroupDirectories(std::string_view controller,
                                           std::string_view cgroups,
                                           std::string_view mountinfo);

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_TEXT_H_
