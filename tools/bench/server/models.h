// The ways to write a server, each around the protocol of `baton serve`.

#ifndef BATON_TOOLS_BENCH_SERVER_MODELS_H_
#define BATON_TOOLS_BENCH_SERVER_MODELS_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tools/bench/harness/child.h"

namespace baton::bench {

struct ServerModel {
  std::string name;
  // Serves a non-blocking listener for ever, or returns an exit status.
  std::function<int(int listener)> serve;
  std::function<absl::Status()> prepare = nullptr;  // As in Row.
};

ServerModel ServeModel();
ServerModel FiberPerConnectionModel();
ServerModel EpollLoopModel();
ServerModel EpollPoolModel(int threads);
ServerModel ThreadPerConnectionModel();
ServerModel GoServerModel();

struct RunningServer {
  Child process;
  uint16_t port;  // On 127.0.0.1.
};

// Runs `model` in a process of its own that is confined to `cpu`.
absl::StatusOr<RunningServer> StartServer(const ServerModel& model, int cpu);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_MODELS_H_
