#include "tools/bench/server/stage.h"

#include <netinet/in.h>
#include <sched.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernel_shim/socket.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/server/compaction.h"
#include "tools/serve/job_server.h"

namespace baton::bench {

absl::StatusOr<Listener> ListenOnLoopback() {
  kernel::SocketAddress address;
  auto* loopback = reinterpret_cast<sockaddr_in*>(address.get());
  loopback->sin_family = AF_INET;
  loopback->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  const int listener = kernel::Listen(address);
  if (listener < 0) return absl::ErrnoToStatus(-listener, "listen");
  kernel::GetLocalAddress(listener, &address);
  return Listener{listener, ntohs(loopback->sin_port)};
}

absl::StatusOr<RunningServer> StartServer(const ServerModel& model,
                                          Duties duties,
                                          absl::FunctionRef<bool()> confine) {
  const absl::StatusOr<Listener> listener = ListenOnLoopback();
  if (!listener.ok()) return listener.status();
  duties.listener = listener->fd;
  absl::StatusOr<Child> child = Child::Start([&] {
    if (!confine()) return EXIT_FAILURE;
    DropPrivileges();
    return model.serve(duties);
  });
  close(listener->fd);
  if (!child.ok()) return child.status();
  return RunningServer{*std::move(child), listener->port};
}

absl::StatusOr<Sample> Stage::Run(const ServerModel& model,
                                  const Setting& setting, const Mix& mix,
                                  uint64_t seed, Scenario scenario) {
  constexpr size_t kOtherFiles = 64;
  if (serve::RaiseFileLimit() < setting.connections + kOtherFiles) {
    return Skip(absl::StrCat("ulimit -n is too low for ", setting.connections,
                             " connections"));
  }
  const std::vector<int> cpus = AllowedCpus();
  if (std::ssize(cpus) < setting.cpus) {
    return Skip(absl::StrCat("needs ", setting.cpus, " CPUs"));
  }
  const bool shares_cpu = std::ssize(cpus) == setting.cpus;
  constexpr sched_param kLowest = {.sched_priority = 1};
  if (shares_cpu &&
      sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &kLowest) != 0) {
    return Skip("the load needs another CPU, or the right to SCHED_FIFO");
  }
  Stage stage;
  stage.cpus_.assign(cpus.end() - setting.cpus, cpus.end());
  if (absl::Status status = stage.Start(model, setting); !status.ok()) {
    return status;
  }
  PinTo(cpus.front());
  using Waiting = LoadGenerator::Waiting;
  LoadGenerator load(stage.ports(), mix, seed,
                     shares_cpu ? Waiting::kSleep : Waiting::kSpin);
  absl::StatusOr<Sample> sample = scenario(stage, load);
  return load.status().ok() ? sample : load.status();
}

absl::Status Stage::Start(const ServerModel& model, const Setting& setting) {
  if (setting.quota > 0) {
    absl::Status created = quota_.Create(setting.quota);
    if (!created.ok()) return created;
  }
  if (setting.beside == Beside::kSpinningProcess) {
    absl::StatusOr<Child> neighbour = StartBusyProcess(cpus_.back());
    if (!neighbour.ok()) return neighbour.status();
    neighbours_.push_back(*std::move(neighbour));
  } else if (setting.beside != Beside::kNothing) {
    const absl::StatusOr<int> file = OpenCompactionFile();
    if (!file.ok()) return file.status();
    duties_.compaction_file = *file;
    duties_.compact_in_fiber = setting.beside == Beside::kCompactionFiber;
  }
  for (int i = 0; i < setting.servers; ++i) {
    absl::StatusOr<RunningServer> server = StartServer(model, duties_, [&] {
      PinTo(cpus_);
      return setting.quota == 0 || quota_.Enter();
    });
    if (!server.ok()) return server.status();
    servers_.push_back(*std::move(server));
  }
  return absl::OkStatus();
}

Stage::~Stage() {
  if (duties_.compaction_file >= 0) close(duties_.compaction_file);
}

std::vector<uint16_t> Stage::ports() const {
  std::vector<uint16_t> ports;
  ports.reserve(servers_.size());
  for (const RunningServer& server : servers_) ports.push_back(server.port);
  return ports;
}

double Stage::CpuNs() const {
  int64_t sum = 0;
  for (const auto& [process, port] : servers_) {
    sum += ProcessCpuNs(process.pid());
  }
  return static_cast<double>(sum);
}

double Stage::Status(std::string_view field) const {
  double sum = 0;
  for (const auto& [process, port] : servers_) {
    sum += ProcessStatus(field, process.pid());
  }
  return sum;
}

double Stage::CompactionRounds() const {
  const int file = duties_.compaction_file;
  return file >= 0 ? bench::CompactionRounds(file) : NAN;
}

}  // namespace baton::bench
