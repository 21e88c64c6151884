// A server with health checks, ordinary requests and a compaction job, which
// sheds load; and clients that overload it. A request is one byte, and each
// connection carries one.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "baton/baton.h"

namespace {

std::atomic<int> compactions = 0;

void CompactOneFile() {
  std::vector<int> keys(10'000);
  std::ranges::generate(keys, std::minstd_rand());
  std::ranges::sort(keys);
  ++compactions;
}

std::string QueryDatabase() {
  usleep(5000);
  return "200";
}

// Zero if the client has gone.
char ReadRequest(baton::Socket& socket) {
  std::array<char, 1> request = {};
  socket.Read(request).IgnoreError();
  return request[0];
}

bool ReplyAndClose(baton::Socket& socket, std::string_view reply) {
  socket.Write(reply, absl::Seconds(10)).IgnoreError();
  return false;
}

bool HandleAdmin(baton::Socket& socket) {
  const bool metrics = ReadRequest(socket) == 'm';
  return ReplyAndClose(socket, metrics ? baton::PrometheusText() : "200");
}

bool HandleRequest(baton::Socket& socket) {
  if (ReadRequest(socket) == 0) return false;
  if (baton::Overloaded()) return ReplyAndClose(socket, "503");
  return ReplyAndClose(socket, QueryDatabase());
}

absl::Status RunServer(baton::Socket admin, baton::Socket api) {
  baton::Scope scope;
  scope.Spawn([&] {
    return baton::Serve(std::move(admin), [] { return HandleAdmin; },
                        {.priority = baton::Priority::kHigh, .name = "admin"});
  });
  scope.Spawn([&] {
    return baton::Serve(std::move(api), [] { return HandleRequest; },
                        {.max_concurrency = 2,  // The database allows no more.
                         .name = "api",
                         .queue_target = absl::Milliseconds(5)});
  });
  scope.Spawn({.name = "compaction", .priority = baton::Priority::kBackground},
              [] {
                while (!baton::Cancelled()) CompactOneFile();
              });
  return scope.Join();
}

baton::Socket Ask(const std::string& address, std::string_view request) {
  baton::Socket socket = baton::Socket::Connect(address).value();
  socket.Write(request).IgnoreError();
  return socket;
}

std::string ReplyOn(baton::Socket socket) {
  std::string reply;
  std::array<char, 4096> buffer;
  while (const size_t size = socket.Read(buffer).value_or(0)) {
    reply.append(buffer.data(), size);
  }
  return reply;
}

}  // namespace

int main() {
  baton::Socket admin = baton::Socket::Listen("127.0.0.1:0").value();
  baton::Socket api = baton::Socket::Listen("127.0.0.1:0").value();
  const std::string admin_address = admin.LocalAddress().value();
  const std::string api_address = api.LocalAddress().value();
  const baton::Fiber<absl::Status> server =
      baton::Spawn([&] { return RunServer(std::move(admin), std::move(api)); });

  // Half a second's work at once.
  std::vector<baton::Socket> clients(200);
  for (baton::Socket& client : clients) client = Ask(api_address, "q");
  const bool healthy = ReplyOn(Ask(admin_address, "h")) == "200";
  int served = 0;
  int refused = 0;
  for (baton::Socket& client : clients) {
    const std::string reply = ReplyOn(std::move(client));
    served += reply == "200" ? 1 : 0;
    refused += reply == "503" ? 1 : 0;
  }
  std::printf("%d served, %d refused\n", served, refused);

  const std::string counted = "baton_serve_overloaded_total{name=\"api\"} " +
                              std::to_string(refused) + "\n";
  const bool reported =
      ReplyOn(Ask(admin_address, "m")).find(counted) != std::string::npos;
  while (compactions == 0) usleep(1000);
  return healthy && reported && served > 0 && refused > 0 &&
                 served + refused == 200
             ? 0
             : 1;
}
