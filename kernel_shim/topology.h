// Which CPUs are near each other, from sysfs.

#ifndef BATON_KERNEL_SHIM_TOPOLOGY_H_
#define BATON_KERNEL_SHIM_TOPOLOGY_H_

#include <string>

namespace baton::kernel {

// Two CPUs share a part of the machine if their ids for it are equal. Ids are
// not negative, and not dense. A cache may span nodes, as under Intel's
// sub-NUMA clustering.
struct CpuPlace {
  int core;   // Shared by SMT siblings: the lowest of their numbers.
  int cache;  // Shared by the CPUs of one last-level cache: likewise.
  int node;   // The kernel's number for the NUMA node.

  friend bool operator==(const CpuPlace&, const CpuPlace&) = default;
};

// Where sysfs does not say, a CPU has a core to itself, shares a cache with its
// whole node, and is in node 0. `root` is put before every path that is read.
// Reads about ten files, so keep the answer.
CpuPlace PlaceOfCpu(int cpu, const std::string& root = "");

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_TOPOLOGY_H_
