// Sets up one sample: the servers, what surrounds them, and the generator.
//
// Servers run unprivileged on the last of the allowed CPUs, and the generator
// spins on the first: the two ends are the least likely to share a core. If the
// servers take every CPU, it sleeps between sends and runs at SCHED_FIFO.

#ifndef BATON_TOOLS_BENCH_SERVER_STAGE_H_
#define BATON_TOOLS_BENCH_SERVER_STAGE_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tools/bench/harness/child.h"
#include "tools/bench/harness/suite.h"
#include "tools/bench/server/load.h"
#include "tools/bench/server/models.h"
#include "tools/bench/server/quota.h"

namespace baton::bench {

// What competes with the requests for the servers' CPU.
enum class Beside {
  kNothing,
  kSpinningProcess,
  kCompactionThread,
  kCompactionFiber,  // On a thread, in a server that has no fibers.
};

struct Setting {
  int connections = 512;  // The most that will be opened, to all servers.
  int servers = 1;        // Processes of the one model, on the same CPUs.
  int cpus = 1;
  int quota = 0;  // In CPUs; zero for none.
  Beside beside = Beside::kNothing;
};

struct Listener {
  int fd;  // It does not block.
  uint16_t port;
};

absl::StatusOr<Listener> ListenOnLoopback();

struct RunningServer {
  Child process;
  uint16_t port;  // On 127.0.0.1.
};

// Runs `model` in a process of its own, which first calls `confine` and then
// drops its privileges. `duties` gets a new listener.
absl::StatusOr<RunningServer> StartServer(
    const ServerModel& model, Duties duties = {},
    absl::FunctionRef<bool()> confine = [] { return true; });

class Stage {
 public:
  using Scenario =
      absl::FunctionRef<absl::StatusOr<Sample>(Stage&, LoadGenerator&)>;

  // Runs `scenario`, or gives Skip() if `setting` cannot be had here. It
  // changes the calling process's CPU and policy for good.
  static absl::StatusOr<Sample> Run(const ServerModel& model,
                                    const Setting& setting, const Mix& mix,
                                    uint64_t seed, Scenario scenario);

  const std::vector<int>& cpus() const { return cpus_; }  // The servers'.
  std::vector<uint16_t> ports() const;

  // Sums over the servers. `field` is as in ProcessStatus.
  double CpuNs() const;
  double Status(std::string_view field) const;

  double CompactionRounds() const;  // NaN if there is no such job.

 private:
  Stage() = default;
  ~Stage();

  absl::Status Start(const ServerModel& model, const Setting& setting);

  std::vector<int> cpus_;
  Duties duties_;
  CpuQuota quota_;  // It outlives the servers.
  std::vector<Child> neighbours_;
  std::vector<RunningServer> servers_;
};

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_STAGE_H_
