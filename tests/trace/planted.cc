// A service with a planted cause of slow requests, for the tracer to find. It
// is built as most programs are, without frame pointers.
//
//   planted CAUSE    serves its own client, a child process, until it is killed
//   planted spin     only uses a CPU
//
// It prints "ready" once requests are being answered.

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <zstd.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>
#include <vector>

#include "baton/fiber.h"
#include "baton/mutex.h"
#include "baton/preempt.h"
#include "baton/serve.h"
#include "baton/socket.h"

// As a function of another file would be: not inlined, cloned or tail-called.
#ifdef __clang__
#define APART [[gnu::noinline, clang::disable_tail_calls]]
#else
#define APART [[gnu::noipa, gnu::optimize("no-optimize-sibling-calls")]]
#endif

namespace shop {

constexpr int kConnections = 32;

std::string cause;
std::mutex cache_mutex;
baton::Mutex journal_mutex;
std::string catalogue;

[[gnu::always_inline]] inline uint32_t Next(uint32_t& state) {
  return state = state * 1664525 + 1013904223;
}

APART void RefreshCache() {
  const std::lock_guard lock(cache_mutex);
  usleep(10'000);
}

APART void ReadCache() { const std::lock_guard lock(cache_mutex); }

APART void FlushJournal() {
  const baton::MutexLock lock(journal_mutex);
  const baton::BlockingRegion region;
  usleep(15'000);
}

APART void AppendToJournal() { const baton::MutexLock lock(journal_mutex); }

// It allocates first, which is where a single look would find it.
APART void MergeTables() {
  std::vector<std::string> rows(20'000, std::string(100, 'x'));
  uint32_t state = 1;
  for (int pass = 0; pass < 400; ++pass) {
    for (std::string& row : rows) {
      for (int i = 0; i < 8; ++i) row[Next(state) >> 26] ^= 1;
    }
  }
}

APART void Compact(int file) {
  if (pwrite(file, "x", 1, 0) != 1 || fsync(file) != 0) std::abort();
  MergeTables();
}

APART void AskDatabase() { usleep(1000); }

APART void CompressCatalogue() {
  std::string packed(ZSTD_compressBound(catalogue.size()), '\0');
  ZSTD_compress(packed.data(), packed.size(), catalogue.data(),
                catalogue.size(), 3);
}

APART void RenderPage() {
  for (int i = 0; i < 100'000; ++i) asm volatile("" : "+r"(i));
}

APART void Answer(uint64_t request) {
  // In pairs, as expensive requests tend to come.
  const bool rare = request % 40 < 2;
  if (cause == "std_mutex") request % 40 == 0 ? RefreshCache() : ReadCache();
  if (cause == "baton_mutex") AppendToJournal();
  if (cause == "sleep_then_compress" && rare) AskDatabase();
  if (cause.ends_with("compress") && rare) CompressCatalogue();
  if (cause == "render") RenderPage();
  if (cause == "max_concurrency") baton::SleepFor(absl::Milliseconds(2));
}

void Chores() {
  std::FILE* const file = std::tmpfile();
  while (file != nullptr && baton::SleepFor(absl::Milliseconds(15))) {
    if (cause == "baton_mutex") FlushJournal();
    if (cause == "compaction") Compact(fileno(file));
  }
}

// Asks on each connection in turn, unless its last request is still unanswered.
[[noreturn]] void BeClient(const std::string& name) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "client");
  // Off the service's CPU, if there is another.
  cpu_set_t others;
  std::memset(&others, 0xff, sizeof(others));
  CPU_CLR(sched_getcpu(), &others);
  sched_setaffinity(0, sizeof(others), &others);
  alarm(120);
  sockaddr_un address = {.sun_family = AF_UNIX};
  const socklen_t size =
      sizeof(address.sun_family) + 1 +
      name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  std::vector<int> sockets(kConnections);
  for (int& fd : sockets) {
    fd = socket(AF_UNIX, SOCK_STREAM, 0);
    while (connect(fd, reinterpret_cast<sockaddr*>(&address), size) != 0)
      usleep(1000);
    send(fd, "?", 1, 0);
  }
  for (;;) {
    for (const int fd : sockets) {
      char reply;
      if (cause != "idle" && recv(fd, &reply, 1, MSG_DONTWAIT) == 1)
        send(fd, "?", 1, 0);
      usleep(400);
    }
  }
}

bool Handle(baton::Socket& socket) {
  static std::atomic<uint64_t> requests = 0;
  char byte;
  if (socket.Read({&byte, 1}).value_or(0) == 0) return false;
  const uint64_t request = ++requests;
  Answer(request);
  if (request == kConnections) {
    std::puts("ready");
    std::fflush(stdout);
  }
  return socket.Write("!").ok();
}

int Run() {
  while (cause == "spin") RenderPage();
  const std::string name = "baton-planted-" + std::to_string(getpid());
  if (fork() == 0) BeClient(name);
  for (uint32_t state = 1; catalogue.size() < 600'000;) {
    catalogue += "item " + std::to_string(Next(state) >> 16) + ",";
  }
  absl::StatusOr<baton::Socket> listener =
      baton::Socket::Listen("unix:@" + name);
  if (!listener.ok()) return 1;
  if (cause == "baton_mutex" || cause == "compaction") {
    baton::Spawn({.name = cause == "compaction" ? "compaction" : "flusher"},
                 Chores)
        .Detach();
  }
  baton::Serve(
      *std::move(listener), [] { return Handle; },
      {.max_concurrency = cause == "max_concurrency" ? 2 : 0, .name = "shop"})
      .IgnoreError();
  return 1;
}

}  // namespace shop

int main(int argc, char** argv) {
  alarm(120);
  shop::cause = argc > 1 ? argv[1] : "";
  return shop::Run();
}
