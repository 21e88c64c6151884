#include "tools/bench/server/models.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "baton/fiber.h"
#include "baton/serve.h"
#include "kernel_shim/socket.h"
#include "tools/bench/harness/go_program.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/peers/threads.h"
#include "tools/serve/job_server.h"
#include "tools/serve/job_session.h"

namespace baton::bench {
namespace {

int FailWith(const absl::Status& status) {
  std::fprintf(stderr, "baton bench: %s\n", status.ToString().c_str());
  return EXIT_FAILURE;
}

// A connection of the models that do without baton. Its socket blocks.
class PlainConnection {
 public:
  explicit PlainConnection(int fd) : fd_(fd) {}

  // Serves what there is to read; with no flags, all there ever will be. Once
  // it has returned false the socket is closed.
  bool Serve(int recv_flags) {
    std::array<char, 4096> buffer;
    const auto reply = [this](std::string_view text) {
      return send(fd_, text.data(), text.size(), MSG_NOSIGNAL) ==
             std::ssize(text);
    };
    for (;;) {
      const ssize_t size = recv(fd_, buffer.data(), buffer.size(), recv_flags);
      if (size < 0 && errno == EAGAIN) return true;
      if (size <= 0 ||
          session_.Consume({buffer.data(), static_cast<size_t>(size)}, reply) !=
              serve::JobSession::Next::kRead) {
        close(fd_);
        return false;
      }
      if (recv_flags != 0 && size < std::ssize(buffer)) return true;
    }
  }

  // Keeps a connection on one worker of a pool at a time, which EPOLLONESHOT
  // would take a system call a request to do. True if it needs a worker.
  bool NoteEdge() { return edges_.fetch_add(1) == 0; }
  void ServeEdges() {
    for (int seen = edges_.load(); seen > 0 && Serve(MSG_DONTWAIT);) {
      seen = edges_.fetch_sub(seen) - seen;
    }
  }

 private:
  const int fd_;
  std::atomic<int> edges_{0};
  serve::JobSession session_;
};

// Edge-triggered, with one read and one write a request. Records of closed
// connections are kept, since a sample makes each connection once.
template <class OnEdge>
[[noreturn]] void RunEpollLoop(int listener, OnEdge on_edge) {
  std::deque<PlainConnection> connections;
  const int epoll = epoll_create1(0);
  const auto add = [epoll](int fd, PlainConnection* connection) {
    epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.ptr = connection}};
    epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event);
  };
  add(listener, nullptr);
  for (std::array<epoll_event, 128> events;;) {
    const int count = epoll_wait(epoll, events.data(), events.size(), -1);
    for (int i = 0; i < count; ++i) {
      if (void* const connection = events[i].data.ptr; connection != nullptr) {
        on_edge(*static_cast<PlainConnection*>(connection));
        continue;
      }
      for (int fd = 0; (fd = accept(listener, nullptr, nullptr)) >= 0;) {
        add(fd, &connections.emplace_back(fd));
      }
    }
  }
}

// Runs `body` in a fiber, as a server that can be stopped would.
int RunInFiber(int listener, absl::Status (*body)(Socket)) {
  absl::StatusOr<Socket> socket = Socket::Adopt(listener);
  if (!socket.ok()) return FailWith(socket.status());
  return FailWith(Spawn([&] { return body(*std::move(socket)); }).Join());
}

absl::Status ServeJobs(Socket listener) {
  return Serve(std::move(listener), serve::NewJobHandler);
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

}  // namespace

ServerModel ServeModel() {
  return {"baton Serve",
          [](int listener) { return RunInFiber(listener, ServeJobs); }};
}

ServerModel FiberPerConnectionModel() {
  return {"baton fiber per connection", [](int listener) {
            return RunInFiber(listener, SpawnPerConnection);
          }};
}

ServerModel EpollLoopModel() {
  return {"epoll loop", [](int listener) -> int {
            RunEpollLoop(listener, [](PlainConnection& connection) {
              connection.Serve(MSG_DONTWAIT);
            });
          }};
}

ServerModel EpollPoolModel(int threads) {
  return {absl::StrCat("epoll + pool of ", threads),
          [threads](int listener) -> int {
            GrowFutexHash();
            PlainPool pool(threads);
            RunEpollLoop(listener, [&pool](PlainConnection& connection) {
              if (!connection.NoteEdge()) return;
              pool.Post([&connection] { connection.ServeEdges(); });
            });
          }};
}

ServerModel ThreadPerConnectionModel() {
  return {"thread per connection", [](int listener) {
            fcntl(listener, F_SETFL, 0);
            for (int fd = 0; (fd = accept(listener, nullptr, nullptr)) >= 0;) {
              std::thread([fd] { PlainConnection(fd).Serve(0); }).detach();
            }
            return FailWith(absl::ErrnoToStatus(errno, "accept"));
          }};
}

ServerModel GoServerModel() {
  static GoProgram program(
#include "tools/bench/server/server.go.inc"
  );
  return {"Go",
          [](int listener) {
            fcntl(listener, F_SETFD, 0);
            return program.Exec({absl::StrCat(listener),
                                 absl::StrCat(SpinsFor(absl::Milliseconds(1))),
                                 std::string(serve::kJobDone)});
          },
          [] { return program.Build(); }};
}

absl::StatusOr<RunningServer> StartServer(const ServerModel& model, int cpu) {
  kernel::SocketAddress address;
  auto* loopback = reinterpret_cast<sockaddr_in*>(address.get());
  loopback->sin_family = AF_INET;
  loopback->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  const int listener = kernel::Listen(address);
  if (listener < 0) return absl::ErrnoToStatus(-listener, "listen");
  kernel::GetLocalAddress(listener, &address);
  absl::StatusOr<Child> child = Child::Start([&] {
    PinTo(cpu);
    return model.serve(listener);
  });
  close(listener);
  if (!child.ok()) return child.status();
  return RunningServer{*std::move(child), ntohs(loopback->sin_port)};
}

}  // namespace baton::bench
