// A small but whole service: items in SQLite, over HTTPS. It sheds load, backs
// itself up, has a /metrics page, and stops gracefully on SIGINT or SIGTERM.

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <exception>
#include <memory>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "baton/fiber.h"
#include "docs/examples/service/service.h"

namespace {

int Fail(const char* subject, const std::string& why) {
  std::fprintf(stderr, "service: %s: %s\n", subject, why.c_str());
  return 1;
}

int RunUntilSignal(const char* database, const char* pem,
                   const char* api_address, const char* admin_address) {
  // Before any thread starts, so that they all inherit the mask.
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGINT);
  sigaddset(&stop, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);

  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> tls(
      SSL_CTX_new(TLS_server_method()), &SSL_CTX_free);
  if (tls == nullptr ||
      SSL_CTX_use_certificate_chain_file(tls.get(), pem) != 1 ||
      SSL_CTX_use_PrivateKey_file(tls.get(), pem, SSL_FILETYPE_PEM) != 1) {
    return Fail(pem, ERR_error_string(ERR_get_error(), nullptr));
  }
  service::Store store(database);
  absl::StatusOr<baton::Socket> api = baton::Socket::Listen(api_address);
  if (!api.ok()) return Fail(api_address, api.status().ToString());
  absl::StatusOr<baton::Socket> admin = baton::Socket::Listen(admin_address);
  if (!admin.ok()) return Fail(admin_address, admin.status().ToString());
  std::printf("listening on %s and %s\n", api->LocalAddress().value().c_str(),
              admin->LocalAddress().value().c_str());
  std::fflush(stdout);

  baton::Fiber<absl::Status> running = baton::Spawn([&] {
    const absl::Cleanup wake_main = [] { kill(getpid(), SIGTERM); };
    return service::Run(store, tls.get(), *std::move(api), *std::move(admin));
  });
  int signal = 0;
  sigwait(&stop, &signal);
  running.Cancel();
  const absl::Status status = running.Join();
  return absl::IsCancelled(status) ? 0 : Fail("stopped", status.ToString());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5) {
    std::fputs(
        "Usage: service DATABASE PEM API_ADDRESS ADMIN_ADDRESS\n"
        "PEM holds the certificate chain and its key.\n",
        stderr);
    return 2;
  }
  try {
    return RunUntilSignal(argv[1], argv[2], argv[3], argv[4]);
  } catch (const std::exception& error) {
    return Fail(argv[1], error.what());
  }
}
