#include "kernel_shim/affinity.h"

#include <algorithm>
#include <bit>

#include "kernel_shim/syscall.h"

namespace baton::kernel {

CpuSet CpuSet::Of(pid_t tid) {
  CpuSet set;
  if (Syscall(SYS_sched_getaffinity, tid, sizeof set.words_, &set.words_) < 0) {
    const int saved_errno = errno;
    const int online = std::max<int>(sysconf(_SC_NPROCESSORS_ONLN), 1);
    errno = saved_errno;
    for (int cpu = 0; cpu < online; ++cpu) set.Add(cpu);
  }
  return set;
}

CpuSet CpuSet::Only(int cpu) {
  CpuSet set;
  set.Add(cpu);
  return set;
}

void CpuSet::Add(int cpu) {
  if (cpu >= 0 && cpu < kMaxCpus) words_[cpu / 64] |= uint64_t{1} << cpu % 64;
}

void CpuSet::Merge(const CpuSet& other) {
  for (size_t i = 0; i < words_.size(); ++i) words_[i] |= other.words_[i];
}

bool CpuSet::Has(int cpu) const {
  return cpu >= 0 && cpu < kMaxCpus && (words_[cpu / 64] >> cpu % 64 & 1) != 0;
}

int CpuSet::Count() const {
  int count = 0;
  for (const uint64_t word : words_) count += std::popcount(word);
  return count;
}

int CpuSet::Nth(int n) const {
  for (int base = 0; base < kMaxCpus; base += 64) {
    for (uint64_t word = words_[base / 64]; word != 0; word &= word - 1) {
      if (n-- == 0) return base + std::countr_zero(word);
    }
  }
  return -1;
}

bool SetAffinity(pid_t tid, const CpuSet& cpus) {
  return Syscall(SYS_sched_setaffinity, tid, sizeof cpus.words_,
                 &cpus.words_) == 0;
}

}  // namespace baton::kernel
