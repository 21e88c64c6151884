// An echo server written twice, with Serve and with a fiber per connection, and
// a client that tries both.

#include <array>
#include <cstdio>
#include <string>
#include <string_view>
#include <utility>

#include "baton/baton.h"

namespace {

bool EchoOnce(baton::Socket& socket) {
  std::array<char, 4096> buffer;
  const absl::StatusOr<size_t> size = socket.Read(buffer);
  if (!size.ok() || *size == 0) return false;
  return socket.Write({buffer.data(), *size}, absl::Seconds(10)).ok();
}

absl::Status EchoWithServe(baton::Socket listener) {
  return baton::Serve(std::move(listener), [] { return EchoOnce; },
                      {.idle_timeout = absl::Minutes(1)});
}

absl::Status EchoWithFibers(baton::Socket listener) {
  baton::Scope connections;  // Its destructor cancels and joins them.
  for (;;) {
    absl::StatusOr<baton::Socket> accepted = listener.Accept();
    if (!accepted.ok()) return accepted.status();
    connections.Spawn([socket = *std::move(accepted)]() mutable {
      while (EchoOnce(socket)) {
      }
    });
  }
}

absl::StatusOr<std::string> Call(std::string_view address,
                                 std::string_view request) {
  const baton::Deadline deadline = absl::Seconds(10);  // For the whole call.
  absl::StatusOr<baton::Socket> socket =
      baton::Socket::Connect(address, deadline);
  if (!socket.ok()) return socket.status();
  absl::Status sent = socket->Write(request, deadline);
  if (sent.ok()) sent = socket->CloseWrite();
  if (!sent.ok()) return sent;

  std::string reply;
  for (std::array<char, 4096> buffer;;) {
    const absl::StatusOr<size_t> size = socket->Read(buffer, deadline);
    if (!size.ok()) return size.status();
    if (*size == 0) return reply;
    reply.append(buffer.data(), *size);
  }
}

bool TryEchoServer(absl::Status (*run_server)(baton::Socket)) {
  absl::StatusOr<baton::Socket> listener = baton::Socket::Listen("127.0.0.1:0");
  if (!listener.ok()) return false;
  const std::string address = listener->LocalAddress().value();
  baton::Fiber<absl::Status> server =
      baton::Spawn([&] { return run_server(*std::move(listener)); });

  const absl::StatusOr<std::string> reply = Call(address, "hello");

  server.Cancel();
  const absl::Status stopped = server.Join();  // Cancelled.
  std::printf("%s said: %s\n", address.c_str(), reply.value_or("").c_str());
  return reply.value_or("") == "hello" && absl::IsCancelled(stopped);
}

}  // namespace

int main() {
  return TryEchoServer(EchoWithServe) && TryEchoServer(EchoWithFibers) ? 0 : 1;
}
