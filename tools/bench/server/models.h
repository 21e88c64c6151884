// The ways to write a server, each around the protocol of `baton serve`.

#ifndef BATON_TOOLS_BENCH_SERVER_MODELS_H_
#define BATON_TOOLS_BENCH_SERVER_MODELS_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "baton/priority.h"

namespace baton::bench {

// What a server is given to do.
struct Duties {
  int listener = -1;  // It does not block.
  // If this is a file, the server also runs Compact on it: in a thread, or in
  // a fiber if it has fibers and is asked to.
  int compaction_file = -1;
  bool compact_in_fiber = false;
};

struct ServerModel {
  std::string name;
  // Serves for ever, or returns an exit status.
  std::function<int(const Duties&)> serve;
  std::function<absl::Status()> prepare = nullptr;  // As in Row.
};

using Models = std::vector<ServerModel>;

ServerModel ServeModel(Priority priority = Priority::kNormal);
ServerModel FiberPerConnectionModel();
// An Executor, fed by an epoll loop on a thread that is not baton's.
ServerModel ExecutorModel();

// Leader/followers: each thread waits in epoll for one event, and handles it.
ServerModel FollowersModel();
ServerModel ThreadPerConnectionModel();
// A pool with a queue, fed by an epoll loop.
ServerModel EpollPoolModel();
ServerModel EpollLoopModel();
ServerModel GoServerModel();

Models BatonModels();
Models PeerModels();
Models AllModels();  // baton's first.

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_MODELS_H_
