#include "docs/examples/service/service.h"

#include <array>
#include <cstdio>
#include <exception>
#include <memory>
#include <utility>

#include "baton/adapters/openssl.h"
#include "baton/baton.h"

namespace service {
namespace {

// Reads to the end of a request, so that a stop finds the connection busy and
// lets it finish.
bool AnswerRequest(Session& session, baton::TlsStream& stream) {
  const baton::Deadline deadline = absl::Seconds(10);
  const auto send = [&](std::string_view reply) {
    return stream.Write(reply, absl::Seconds(10)).ok();
  };
  std::array<char, 4096> buffer;
  do {
    const absl::StatusOr<size_t> size = stream.Read(buffer, deadline);
    if (!size.ok() || *size == 0) return false;
    if (!session.Consume({buffer.data(), *size}, send)) return false;
  } while (session.in_request());
  return true;
}

absl::Status ServeHttps(baton::Socket listener, SSL_CTX* tls,
                        const Route& route, baton::ServeOptions options) {
  options.idle_timeout = absl::Minutes(1);
  const auto per_connection = [&] {
    return baton::WithTls(tls, [session = std::make_unique<Session>(route)](
                                   baton::TlsStream& stream) {
      return AnswerRequest(*session, stream);
    });
  };
  return baton::Serve(std::move(listener), per_connection, options);
}

Response Metrics(const Request& request) {
  if (request.path != "/metrics") return {404, "there is only /metrics\n"};
  return {200, baton::PrometheusText()};
}

void KeepBackingUp(Store& store) {
  while (baton::SleepFor(kBackUpPause)) {
    try {
      store.BackUp();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "service: cannot back up: %s\n", error.what());
    }
  }
}

}  // namespace

absl::Status Run(Store& store, SSL_CTX* tls, baton::Socket api,
                 baton::Socket admin) {
  const Route items = [&store](const Request& request) -> Response {
    if (baton::Overloaded()) return {503, "overloaded; try again\n"};
    return store.Handle(request);
  };
  baton::Scope scope;
  scope.Spawn(
      [&] { return ServeHttps(std::move(api), tls, items, {.name = "api"}); });
  scope.Spawn({.priority = baton::Priority::kHigh}, [&] {
    return ServeHttps(std::move(admin), tls, Metrics, {.name = "admin"});
  });
  scope.Spawn({.name = "backup", .priority = baton::Priority::kBackground},
              [&] { KeepBackingUp(store); });
  return scope.Join();
}

}  // namespace service
