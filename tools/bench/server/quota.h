// A CPU quota such as a container has, by cgroup v1 or v2.

#ifndef BATON_TOOLS_BENCH_SERVER_QUOTA_H_
#define BATON_TOOLS_BENCH_SERVER_QUOTA_H_

#include <string>

#include "absl/status/status.h"

namespace baton::bench {

class CpuQuota {
 public:
  CpuQuota() = default;
  CpuQuota(const CpuQuota&) = delete;
  CpuQuota& operator=(const CpuQuota&) = delete;
  // Removes the cgroup, whose processes must have ended.
  ~CpuQuota();

  // Makes a cgroup that may use `cpus` CPUs' worth of each 100 ms, as near to
  // the caller's own as it can be. Skip() if that is not allowed.
  absl::Status Create(int cpus);

  // Moves the calling process into it.
  bool Enter() const;

 private:
  std::string directory_;
};

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_QUOTA_H_
