#include "tools/bench/server/models.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "baton/executor.h"
#include "baton/fiber.h"
#include "baton/serve.h"
#include "tools/bench/harness/go_program.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/peers/threads.h"
#include "tools/bench/server/compaction.h"
#include "tools/bench/server/epoll_server.h"
#include "tools/serve/job_server.h"
#include "tools/serve/job_session.h"

namespace baton::bench {
namespace {

constexpr int kFollowers = 64;
constexpr int kPoolThreads = 16;

int FailWith(const absl::Status& status) {
  std::fprintf(stderr, "baton bench: %s\n", status.ToString().c_str());
  return EXIT_FAILURE;
}

// Runs `body` in a fiber, as a server that can be stopped would.
int RunInFiber(int listener, const std::function<absl::Status(Socket)>& body) {
  absl::StatusOr<Socket> socket = Socket::Adopt(listener);
  if (!socket.ok()) return FailWith(socket.status());
  return FailWith(Spawn([&] { return body(*std::move(socket)); }).Join());
}

absl::Status SpawnPerConnection(Socket listener) {
  for (;;) {
    absl::StatusOr<Socket> accepted = listener.Accept();
    if (!accepted.ok()) return accepted.status();
    Spawn([socket = *std::move(accepted)]() mutable {
      for (Handler handler = serve::NewJobHandler(); handler(socket);) {
      }
    }).Detach();
  }
}

// Hands each connection that has input to `post`, as a task.
template <class Post>
[[noreturn]] void FeedFromEpoll(int listener, Post post) {
  EpollServer(listener).Run(
      EpollServer::kBatch, [&post](PlainConnection& connection) {
        if (connection.NoteEdge()) {
          post([&connection] { connection.ServeEdges(); });
        }
      });
}

enum class Has { kThreads, kFibers };

ServerModel Model(std::string name, Has has,
                  std::function<int(int listener)> serve) {
  return {std::move(name),
          [has, serve = std::move(serve)](const Duties& duties) {
            if (const int file = duties.compaction_file; file >= 0) {
              if (has == Has::kFibers && duties.compact_in_fiber) {
                Spawn([file] { Compact(file); }).Detach();
              } else {
                std::thread(Compact, file).detach();
              }
            }
            return serve(duties.listener);
          }};
}

}  // namespace

ServerModel ServeModel(Priority priority) {
  // The command has a call of Overloaded, which would turn timing on.
  const ServeOptions options = {.priority = priority,
                                .queue_target = absl::InfiniteDuration()};
  return Model("baton Serve", Has::kFibers, [options](int listener) {
    return RunInFiber(listener, [&](Socket socket) {
      return Serve(std::move(socket), serve::NewJobHandler, options);
    });
  });
}

ServerModel FiberPerConnectionModel() {
  return Model("baton fiber per connection", Has::kFibers, [](int listener) {
    return RunInFiber(listener, SpawnPerConnection);
  });
}

ServerModel ExecutorModel() {
  return Model("baton Executor", Has::kFibers, [](int listener) -> int {
    Executor executor;  // Its queue has no bound, so it refuses nothing.
    FeedFromEpoll(listener, [&executor](auto task) {
      executor.Schedule(task).IgnoreError();
    });
  });
}

ServerModel FollowersModel() {
  return Model(absl::StrCat("followers, ", kFollowers, " threads"),
               Has::kThreads, [](int listener) -> int {
                 EpollServer server(listener);
                 const auto follow = [&server] {
                   server.Run(1, [](PlainConnection& connection) {
                     if (connection.NoteEdge()) connection.ServeEdges();
                   });
                 };
                 for (int i = 1; i < kFollowers; ++i) {
                   std::thread(follow).detach();
                 }
                 follow();
                 return EXIT_FAILURE;
               });
}

ServerModel ThreadPerConnectionModel() {
  return Model("thread per connection", Has::kThreads, [](int listener) {
    fcntl(listener, F_SETFL, 0);
    for (int fd = 0; (fd = accept(listener, nullptr, nullptr)) >= 0;) {
      std::thread([fd] { PlainConnection(fd).Serve(0); }).detach();
    }
    return FailWith(absl::ErrnoToStatus(errno, "accept"));
  });
}

ServerModel EpollPoolModel() {
  return Model(absl::StrCat("epoll + pool of ", kPoolThreads), Has::kThreads,
               [](int listener) -> int {
                 PlainPool pool(kPoolThreads);
                 FeedFromEpoll(listener,
                               [&pool](auto task) { pool.Post(task); });
               });
}

ServerModel EpollLoopModel() {
  return Model("epoll loop", Has::kThreads, [](int listener) -> int {
    EpollServer(listener).Run(
        EpollServer::kBatch,
        [](PlainConnection& connection) { connection.Serve(MSG_DONTWAIT); });
  });
}

ServerModel GoServerModel() {
  static GoProgram program(
#include "tools/bench/server/server.go.inc"
  );
  return {"Go",
          [](const Duties& duties) {
            fcntl(duties.listener, F_SETFD, 0);
            fcntl(duties.compaction_file, F_SETFD, 0);
            return program.Exec({absl::StrCat(duties.listener),
                                 absl::StrCat(SpinsFor(absl::Milliseconds(1))),
                                 std::string(serve::kJobDone),
                                 absl::StrCat(duties.compaction_file),
                                 absl::StrCat(kCompactionMicros),
                                 absl::StrCat(kCompactionBytes)});
          },
          [] { return program.Build(); }};
}

Models BatonModels() {
  return {ServeModel(), FiberPerConnectionModel(), ExecutorModel()};
}

Models PeerModels() {
  return {FollowersModel(), ThreadPerConnectionModel(), EpollPoolModel(),
          EpollLoopModel(), GoServerModel()};
}

Models AllModels() {
  Models models = BatonModels();
  for (ServerModel& peer : PeerModels()) models.push_back(std::move(peer));
  return models;
}

}  // namespace baton::bench
