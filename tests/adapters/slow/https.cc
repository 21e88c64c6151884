#include "tests/adapters/slow/https.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <thread>

namespace baton::bench {
namespace {

// An SSL object on a socket that does not block.
class TlsEnd {
 public:
  TlsEnd(int fd, SSL_CTX* context) : ssl_(SSL_new(context)) {
    SSL_set_fd(ssl_, fd);
    SSL_set_read_ahead(ssl_, 1);
  }
  ~TlsEnd() {
    close(SSL_get_fd(ssl_));
    SSL_free(ssl_);
  }

  SSL* ssl() const { return ssl_; }

  bool Write(std::string_view text) const {
    pollfd room = {SSL_get_fd(ssl_), POLLOUT};
    for (size_t size = 0;
         SSL_write_ex(ssl_, text.data(), text.size(), &size) != 1;
         poll(&room, 1, -1)) {
      if (SSL_get_error(ssl_, 0) != SSL_ERROR_WANT_WRITE) return false;
    }
    return true;
  }

  // Passes on what has arrived, until `consume` returns false or has had a
  // record shorter than the longest with nothing behind it: so a request costs
  // one read. False if the connection has ended.
  template <class Consume>
  bool Drain(Consume consume) const {
    std::array<char, SSL3_RT_MAX_PLAIN_LENGTH> buffer;
    size_t size = 0;
    do {
      if (SSL_read_ex(ssl_, buffer.data(), buffer.size(), &size) != 1) {
        return SSL_get_error(ssl_, 0) == SSL_ERROR_WANT_READ;
      }
      if (!consume(std::string_view(buffer.data(), size))) return false;
    } while (size == buffer.size() || SSL_has_pending(ssl_) != 0);
    return true;
  }

 private:
  SSL* const ssl_;
};

class HttpsClient final : public Client {
 public:
  HttpsClient(int fd, SSL_CTX* context,
              std::string (*request)(const serve::Job&))
      : tls_(fd, context), request_(request) {}

  bool Connect() {
    return SSL_connect(tls_.ssl()) == 1 &&
           fcntl(fd(), F_SETFL, O_NONBLOCK) == 0;
  }

  int fd() const override { return SSL_get_fd(tls_.ssl()); }

  absl::Status Send(const serve::Job& job) override {
    reply_.clear();
    return tls_.Write(request_(job)) ? absl::OkStatus()
                                     : absl::InternalError("cannot send");
  }

  absl::StatusOr<bool> Receive() override {
    const size_t before = reply_.size();
    if (!tls_.Drain([&](std::string_view more) {
          reply_ += more;
          return true;
        })) {
      return absl::InternalError("the server closed a connection");
    }
    const size_t head = reply_.find("\r\n\r\n");
    if (reply_.size() == before || head == std::string::npos) return false;
    if (!reply_.starts_with("HTTP/1.1 200")) {
      return absl::InternalError(reply_.substr(0, reply_.find('\r')));
    }
    constexpr std::string_view kLength = "Content-Length: ";
    const char* const length = &reply_[reply_.find(kLength) + kLength.size()];
    return reply_.size() == head + 4 + std::strtoul(length, nullptr, 10);
  }

 private:
  const TlsEnd tls_;
  std::string (*const request_)(const serve::Job&);
  std::string reply_;
};

// Closed ones are kept, since a sample makes each connection once.
struct FollowedConnection {
  // Stays on one thread at a time, as PlainConnection does.
  void OnEdge() {
    if (edges.fetch_add(1) != 0) return;
    const auto consume = [this](std::string_view input) {
      return consumer(
          input, [this](std::string_view text) { return tls.Write(text); });
    };
    for (int seen = edges.load(); seen > 0 && tls.Drain(consume);) {
      seen = edges.fetch_sub(seen) - seen;
    }
  }

  const TlsEnd tls;
  const Consumer consumer;
  std::atomic<int> edges = 0;
};

}  // namespace

Protocol Https(SSL_CTX* context, std::string (*request)(const serve::Job&)) {
  return [=](uint16_t port) -> absl::StatusOr<std::unique_ptr<Client>> {
    const absl::StatusOr<int> fd = ConnectToLoopback(port);
    if (!fd.ok()) return fd.status();
    auto client = std::make_unique<HttpsClient>(*fd, context, request);
    if (!client->Connect()) return absl::InternalError("the handshake failed");
    return client;
  };
}

void FollowHttps(int listener, SSL_CTX* context,
                 const std::function<Consumer()>& per_connection) {
  std::signal(SIGPIPE, SIG_IGN);
  const int epoll = epoll_create1(0);
  const auto watch = [epoll](int fd, FollowedConnection* connection) {
    epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.ptr = connection}};
    epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event);
  };
  const auto follow = [&] {
    epoll_event event;
    if (epoll_wait(epoll, &event, 1, -1) != 1) return;
    if (event.data.ptr != nullptr) {
      return static_cast<FollowedConnection*>(event.data.ptr)->OnEdge();
    }
    for (int fd = 0;
         (fd = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK)) >= 0;) {
      auto* const added =
          new FollowedConnection{{fd, context}, per_connection()};
      SSL_set_accept_state(added->tls.ssl());
      watch(fd, added);
    }
  };
  watch(listener, nullptr);
  for (int i = 1; i < 64; ++i) {
    std::thread([&] {
      for (;;) follow();
    }).detach();
  }
  for (;;) follow();
}

}  // namespace baton::bench
