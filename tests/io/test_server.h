// A Serve on the loopback interface, in a fiber of its own.

#ifndef BATON_TESTS_IO_TEST_SERVER_H_
#define BATON_TESTS_IO_TEST_SERVER_H_

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "baton/fiber.h"
#include "baton/serve.h"
#include "tests/io/sockets.h"

namespace baton::test {

inline bool Echo(Socket& socket) {
  std::array<char, 256> buffer;
  // A handler runs only when there is something to read.
  const absl::StatusOr<size_t> size = socket.Read(buffer, absl::ZeroDuration());
  EXPECT_FALSE(absl::IsDeadlineExceeded(size.status()));
  return size.ok() && *size > 0 && socket.Write({buffer.data(), *size}).ok();
}

class TestServer {
 public:
  // Each connection gets a copy of `handler`.
  template <class F>
  explicit TestServer(F handler, const ServeOptions& options = {}) {
    Socket listener = ListenLocally();
    address_ = listener.LocalAddress().value();
    fiber_ = Spawn([=, this, listener = std::move(listener)]() mutable {
      const auto per_connection = [&] {
        ++accepted_;
        return [handler, alive = alive_](Socket& socket) mutable {
          return handler(socket);
        };
      };
      return Serve(std::move(listener), per_connection, options);
    });
  }

  Socket Connect() const { return Socket::Connect(address_).value(); }
  Socket Request(std::string_view text) const {
    Socket socket = Connect();
    Send(socket, text);
    return socket;
  }
  int accepted() const { return accepted_; }
  int64_t handlers() const { return alive_.use_count() - 1; }
  Fiber<absl::Status>& fiber() { return fiber_; }

 private:
  std::string address_;
  std::atomic<int> accepted_ = 0;
  const std::shared_ptr<int> alive_ = std::make_shared<int>();
  Fiber<absl::Status> fiber_;
};

inline bool Echoes(Socket& client) {
  return client.Write("a").ok() && Receive(client, 1) == "a";
}

}  // namespace baton::test

#endif  // BATON_TESTS_IO_TEST_SERVER_H_
