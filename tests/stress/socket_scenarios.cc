// Sockets and Serve, on listeners of the program's own.

#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "baton/baton.h"
#include "baton/serve.h"
#include "baton/socket.h"
#include "tests/stress/scenarios.h"

namespace baton::stress {
namespace {

Socket Opened(absl::StatusOr<Socket> socket) {
  STRESS_CHECK_OK(socket.status());
  return *std::move(socket);
}

std::pair<Socket, Socket> SocketPair() {
  int fds[2];
  STRESS_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds) == 0);
  return {Opened(Socket::Adopt(fds[0])), Opened(Socket::Adopt(fds[1]))};
}

// Mostly a Unix socket, since each TCP connection ties up a port for a minute.
Socket Listener(Random& random) {
  static std::atomic<int> count;
  return Opened(Socket::Listen(
      random.OneIn(8)
          ? "127.0.0.1:0"
          : absl::StrCat("unix:@baton-stress-", getpid(), "-", ++count)));
}

std::string Noise(Random& random, int limit) {
  std::string noise(random.Between(1, limit), '\0');
  for (size_t i = 0; i < noise.size(); i += 61) {
    noise[i] = static_cast<char>(random.Next());
  }
  return noise;
}

// Reads `expected`. A read that times out must have consumed nothing.
void Expect(Socket& socket, std::string_view expected, Random& random) {
  char buffer[16384];
  while (!expected.empty()) {
    if (random.OneIn(4)) {
      STRESS_CHECK_OK(Select({socket.OnReadable()}).status());
    }
    const absl::StatusOr<size_t> size =
        socket.Read(buffer, random.AnyDeadline());
    Disturb(random);
    if (absl::IsDeadlineExceeded(size.status())) continue;
    STRESS_CHECK_OK(size.status());
    STRESS_CHECK(*size > 0 && expected.starts_with({buffer, *size}));
    expected.remove_prefix(*size);
  }
}

// More than the kernel buffers, so that the writer has to wait too.
void Stream(Random& random) {
  Socket listener = Listener(random);
  const std::string address = listener.LocalAddress().value();
  const std::string data = Noise(random, 600'000);
  Fiber<> writer = Spawn({.priority = random.AnyPriority()}, [&] {
    Socket socket = Opened(Socket::Connect(address));
    STRESS_CHECK_OK(Select({socket.OnWritable()}).status());
    STRESS_CHECK_OK(socket.Write(data));
  });
  absl::StatusOr<Socket> accepted = listener.Accept(random.AnyDeadline());
  if (absl::IsDeadlineExceeded(accepted.status())) accepted = listener.Accept();
  Socket socket = Opened(std::move(accepted));
  Expect(socket, data, random);
  char byte;
  STRESS_CHECK(socket.Read({&byte, 1}).value() == 0);
  writer.Join();
}

// Other scenarios reuse the descriptor at once; the reader must not see theirs.
void InterruptedRead(Random& random) {
  std::pair<Socket, Socket> ends = SocketPair();
  Fiber<absl::Status> reader = Spawn([&, own = random.Fork()]() mutable {
    Disturb(own);
    char byte;
    return ends.first.Read({&byte, 1}).status();
  });
  baton::SleepFor(random.Micros(200));
  if (random.OneIn(2)) {
    ends.first.Close();
    STRESS_CHECK(absl::IsFailedPrecondition(reader.Join()));
  } else {
    reader.Cancel();
    STRESS_CHECK(absl::IsCancelled(reader.Join()));
  }
}

void EchoServer(Random& random) {
  Socket listener = Listener(random);
  const std::string address = listener.LocalAddress().value();
  const int clients = random.Between(1, 5);
  const ServeOptions options = {.max_connections = random.Below(4),
                                .max_concurrency = random.Below(4),
                                .priority = random.AnyPriority()};
  int connections = 0;
  Fiber<absl::Status> server = Spawn([&, own = random.Fork()]() mutable {
    const auto per_connection = [&]() -> Handler {
      ++connections;
      return [inside = false, own = own.Fork()](Socket& socket) mutable {
        STRESS_CHECK(!std::exchange(inside, true));
        char buffer[512];
        const absl::StatusOr<size_t> size = socket.Read(buffer);
        Disturb(own);
        const bool more =
            size.ok() && *size > 0 && socket.Write({buffer, *size}).ok();
        inside = false;
        return more;
      };
    };
    return Serve(std::move(listener), per_connection, options);
  });
  Scope scope;
  for (int i = 0; i < clients; ++i) {
    scope.Spawn({.priority = random.AnyPriority()},
                [&, own = random.Fork()]() mutable {
                  Socket socket = Opened(Socket::Connect(address));
                  for (int request = own.Below(6); request >= 0; --request) {
                    const std::string data = Noise(own, 1500);
                    STRESS_CHECK_OK(socket.Write(data));
                    Expect(socket, data, own);
                  }
                });
  }
  STRESS_CHECK_OK(scope.Join());
  server.Cancel();
  STRESS_CHECK(absl::IsCancelled(server.Join()));
  STRESS_CHECK(connections == clients);
}

}  // namespace

std::vector<Scenario> SocketScenarios() {
  return {
      {"stream", Stream},
      {"interrupted_read", InterruptedRead},
      {"serve", EchoServer},
  };
}

}  // namespace baton::stress
