// Which CPUs a thread may run on. Nothing here allocates or changes errno.

#ifndef BATON_KERNEL_SHIM_AFFINITY_H_
#define BATON_KERNEL_SHIM_AFFINITY_H_

#include <sys/types.h>

#include <array>
#include <cstdint>

namespace baton::kernel {

class CpuSet {
 public:
  static constexpr int kMaxCpus = 4096;

  // The mask of a thread, 0 being the caller. All online CPUs if the kernel
  // will not say, so never empty.
  static CpuSet Of(pid_t tid);

  // Empty if `cpu` is out of range.
  static CpuSet Only(int cpu);

  bool Has(int cpu) const;
  int Count() const;

  // The member that has `n` members below it, or -1.
  int Nth(int n) const;

  // Adds the members of `other`.
  void Merge(const CpuSet& other);

  friend bool operator==(const CpuSet&, const CpuSet&) = default;

 private:
  friend bool SetAffinity(pid_t tid, const CpuSet& cpus);

  void Add(int cpu);

  std::array<uint64_t, kMaxCpus / 64> words_ = {};
};

// False if the kernel refuses, as when the cpuset has none of `cpus`.
// Async-signal-safe.
bool SetAffinity(pid_t tid, const CpuSet& cpus);

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_AFFINITY_H_
