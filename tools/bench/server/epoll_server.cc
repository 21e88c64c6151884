#include "tools/bench/server/epoll_server.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>

namespace baton::bench {

bool PlainConnection::Serve(int recv_flags) {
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

void PlainConnection::ServeEdges() {
  for (int seen = edges_.load(); seen > 0 && Serve(MSG_DONTWAIT);) {
    seen = edges_.fetch_sub(seen) - seen;
  }
}

EpollServer::EpollServer(int listener)
    : listener_(listener), epoll_(epoll_create1(0)) {
  Watch(listener, nullptr);
}

void EpollServer::Watch(int fd, PlainConnection* connection) const {
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.ptr = connection}};
  epoll_ctl(epoll_, EPOLL_CTL_ADD, fd, &event);
}

void EpollServer::AcceptAll() {
  const std::lock_guard lock(accepting_);
  for (int fd = 0; (fd = accept(listener_, nullptr, nullptr)) >= 0;) {
    Watch(fd, &connections_.emplace_back(fd));
  }
}

}  // namespace baton::bench
