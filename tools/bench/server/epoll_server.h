// The parts of the servers that read their sockets without baton.

#ifndef BATON_TOOLS_BENCH_SERVER_EPOLL_SERVER_H_
#define BATON_TOOLS_BENCH_SERVER_EPOLL_SERVER_H_

#include <sys/epoll.h>

#include <array>
#include <atomic>
#include <deque>
#include <mutex>

#include "tools/serve/job_session.h"

namespace baton::bench {

// A connection whose socket blocks.
class PlainConnection {
 public:
  explicit PlainConnection(int fd) : fd_(fd) {}

  // Serves what there is to read; with no flags, all there ever will be. Once
  // it has returned false the socket is closed.
  bool Serve(int recv_flags);

  // Keeps a connection on one worker of a pool at a time, which EPOLLONESHOT
  // would take a system call a request to do. True if it needs a worker.
  bool NoteEdge() { return edges_.fetch_add(1) == 0; }
  void ServeEdges();

 private:
  const int fd_;
  std::atomic<int> edges_{0};
  serve::JobSession session_;
};

// Edge-triggered, with one read and one write a request.
class EpollServer {
 public:
  static constexpr int kBatch = 128;

  explicit EpollServer(int listener);

  // Accepts connections, and calls `on_edge` with each that has new input.
  // Takes `events` at a time, up to kBatch. Several threads may call it.
  template <class OnEdge>
  [[noreturn]] void Run(int events, OnEdge on_edge) {
    for (std::array<epoll_event, kBatch> ready;;) {
      const int count = epoll_wait(epoll_, ready.data(), events, -1);
      for (int i = 0; i < count; ++i) {
        if (void* const connection = ready[i].data.ptr; connection != nullptr) {
          on_edge(*static_cast<PlainConnection*>(connection));
        } else {
          AcceptAll();
        }
      }
    }
  }

 private:
  void Watch(int fd, PlainConnection* connection) const;
  void AcceptAll();

  const int listener_;
  const int epoll_;
  std::mutex accepting_;
  // Closed ones are kept, since a sample makes each connection once.
  std::deque<PlainConnection> connections_;
};

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_EPOLL_SERVER_H_
