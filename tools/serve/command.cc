#include "tools/serve/command.h"

#include <sys/signalfd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "baton/baton.h"
#include "tools/serve/job.h"
#include "tools/serve/job_server.h"

namespace baton::serve {
namespace {

absl::Status ServeUntilSignal(int port, const ServeOptions& options) {
  // Before baton starts, so that its fibers inherit the mask.
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  sigaddset(&stop, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  RaiseFileLimit();
  CalibrateJobs();
  if (absl::Status status = Init(); !status.ok()) return status;

  const int signal_fd = signalfd(-1, &stop, SFD_CLOEXEC);
  if (signal_fd < 0) return absl::ErrnoToStatus(errno, "signalfd");
  absl::StatusOr<Socket> signals = Socket::Adopt(signal_fd);
  if (!signals.ok()) return signals.status();
  absl::StatusOr<Socket> listener =
      Socket::Listen(absl::StrCat("127.0.0.1:", port));
  if (!listener.ok()) return listener.status();
  const absl::StatusOr<std::string> address = listener->LocalAddress();
  if (!address.ok()) return address.status();
  std::printf("listening on http://%s\n", address->c_str());
  std::fflush(stdout);

  Fiber<absl::Status> server = Spawn({.name = "serve"}, [&] {
    return Serve(*std::move(listener), NewSheddingJobHandler, options);
  });
  Select({signals->OnReadable(), server.OnDone()}).IgnoreError();
  server.Cancel();

  // Take this signal, and let a second one end the process at once.
  std::array<char, sizeof(signalfd_siginfo)> received;
  signals->Read(received, absl::ZeroDuration()).IgnoreError();
  pthread_sigmask(SIG_UNBLOCK, &stop, nullptr);
  const absl::Status status = server.Join();
  return absl::IsCancelled(status) ? absl::OkStatus() : status;
}

}  // namespace

int ServeMain(cli::CommandLine& line) {
  constexpr int kMaxLimit = 1'000'000;
  int port = 8080;
  bool shed = false;
  ServeOptions options{.idle_timeout = absl::Minutes(5),
                       .grace = absl::Seconds(30),
                       .name = "job"};
  line.Describe(
      "[--port=N]",
      "Runs the example HTTP server on 127.0.0.1.\n\n"
      "GET /job?cpu_us=N&block_us=M computes for N microseconds, sleeps for M\n"
      "without telling baton, and answers 200. With first=block it sleeps\n"
      "before it computes, and with calls=C it does both C times. It may\n"
      "compute for up to 10 s in all, and sleep for as long.\n"
      "With --shed it answers 503 to late requests while it is overloaded.\n"
      "SIGTERM or SIGINT stops it once the requests under way are answered.");
  line.AddInt("port", &port, 0, 65535, "port to listen on; 0 picks a free one");
  line.AddInt("max-connections", &options.max_connections, 0, kMaxLimit,
              "connections open at once; 0 for no limit");
  line.AddInt("max-concurrency", &options.max_concurrency, 0, kMaxLimit,
              "requests under way at once; 0 for no limit");
  line.AddDuration("idle-timeout", &options.idle_timeout,
                   "close a connection that is silent for this long");
  line.AddDuration("grace", &options.grace,
                   "time for requests under way after a signal");
  line.AddBool("shed", &shed, "refuse late requests under overload");
  line.AddDuration("queue-target", &options.queue_target,
                   "with --shed, the wait after which a request is late");
  line.AddExample("--port=8080",
                  "then: curl 'localhost:8080/job?cpu_us=5&block_us=100'");
  if (const auto exit_code = line.Parse()) return *exit_code;
  if (!shed) options.queue_target = absl::InfiniteDuration();
  return line.Finish(ServeUntilSignal(port, options));
}

}  // namespace baton::serve
