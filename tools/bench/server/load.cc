#include "tools/bench/server/load.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tools/bench/harness/measure.h"

namespace baton::bench {
namespace {

constexpr size_t kFewOutstanding = 8;
constexpr int64_t kHeldUpNs = 200'000;
constexpr int64_t kPatienceNs = 8'000'000'000;

class HttpClient final : public Client {
 public:
  HttpClient(int fd, std::string_view response)
      : fd_(fd), response_(response) {}
  ~HttpClient() override { close(fd_); }

  int fd() const override { return fd_; }

  absl::Status Send(const serve::Job& job) override {
    awaited_ = response_;
    const std::string text = RequestText(job);
    return send(fd_, text.data(), text.size(), MSG_NOSIGNAL) < 0
               ? absl::ErrnoToStatus(errno, "send")
               : absl::OkStatus();
  }

  absl::StatusOr<bool> Receive() override {
    std::array<char, 256> buffer;
    const ssize_t size = recv(fd_, buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) return false;
    if (size <= 0) return absl::InternalError("the server closed a connection");
    const std::string_view part(buffer.data(), size);
    refused_ = part == serve::kJobRefused;  // It is sent in one piece.
    if (refused_) return true;
    if (!awaited_.starts_with(part))
      return absl::InternalError("a wrong response");
    awaited_.remove_prefix(part.size());
    return awaited_.empty();
  }

  bool refused() const override { return refused_; }

 private:
  const int fd_;
  const std::string_view response_;
  std::string_view awaited_;
  bool refused_ = false;
};

}  // namespace

std::string RequestText(const serve::Job& job) {
  const std::string query = serve::JobQuery(job);
  return absl::StrCat("GET /job", query.empty() ? "" : "?", query,
                      " HTTP/1.1\r\nHost: localhost\r\n\r\n");
}

absl::StatusOr<int> ConnectToLoopback(uint16_t port) {
  const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return absl::ErrnoToStatus(errno, "socket");
  const int on = 1;
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  // Close with a reset: sockets in TIME_WAIT would use up the local ports.
  const linger reset{.l_onoff = 1, .l_linger = 0};
  setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
  const sockaddr_in address{.sin_family = AF_INET,
                            .sin_port = htons(port),
                            .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (connect(fd, reinterpret_cast<const sockaddr*>(&address),
              sizeof(address)) == 0) {
    return fd;
  }
  const int error = errno;
  close(fd);
  return absl::ErrnoToStatus(error, "connect");
}

Protocol Http(std::string_view response) {
  return [response](uint16_t port) -> absl::StatusOr<std::unique_ptr<Client>> {
    const absl::StatusOr<int> fd = ConnectToLoopback(port);
    if (!fd.ok()) return fd.status();
    return std::make_unique<HttpClient>(*fd, response);
  };
}

LoadGenerator::LoadGenerator(std::vector<uint16_t> ports, const Mix& mix,
                             uint64_t seed, Waiting waiting)
    : ports_(std::move(ports)),
      waiting_(waiting),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      random_(seed),
      selection_(seed),
      jobs_{{}, mix.short_job} {
  for (const auto& [per_mille, job] : mix.long_jobs) {
    deck_.insert(deck_.end(), per_mille, jobs_.size());
    jobs_.push_back(job);
  }
  deck_.resize(1000, kShort);
}

LoadGenerator::~LoadGenerator() { close(epoll_); }

void LoadGenerator::Connect(int count, const Protocol& protocol) {
  constexpr size_t kBatch = 64;  // Within any listener's backlog.
  for (int i = 0; i < count && status_.ok(); ++i) {
    absl::StatusOr<std::unique_ptr<Client>> client =
        protocol(ports_[connections_.size() % ports_.size()]);
    status_ = client.status();
    if (!status_.ok()) return;
    Connection& connection =
        connections_.emplace_back(Connection{*std::move(client)});
    epoll_event event{.events = EPOLLIN | EPOLLET,
                      .data = {.ptr = &connection}};
    epoll_ctl(epoll_, EPOLL_CTL_ADD, connection.client->fd(), &event);
    Send(connection, {.planned_ns = NowNs()});
    if (Outstanding() == kBatch) Finish();
  }
  Finish();
  TakeTally();
}

LoadGenerator::Request LoadGenerator::Plan(int64_t when_ns) {
  const size_t card = dealt_++ % deck_.size();
  if (card == 0) std::shuffle(deck_.begin(), deck_.end(), random_);
  return {when_ns, deck_[card]};
}

void LoadGenerator::Send(Connection& connection, Request request) {
  connection.request = request;
  status_.Update(connection.client->Send(jobs_[request.kind]));
}

void LoadGenerator::Receive(Connection& connection) {
  const absl::StatusOr<bool> answered = connection.client->Receive();
  status_.Update(answered.status());
  if (!answered.value_or(false)) return;
  const auto [planned_ns, kind] = connection.request;
  if (connection.client->refused()) {
    ++tally_.refused;
  } else {
    (kind > kShort ? tally_.longs : tally_.shorts)
        .push_back({planned_ns, NowNs() - planned_ns});
  }
  free_.push_back(&connection);
}

void LoadGenerator::Step(int64_t until_ns) {
  for (; !backlog_.empty() && !free_.empty(); backlog_.pop_front()) {
    tally_.late_ns.push_back(
        static_cast<double>(NowNs() - backlog_.front().planned_ns));
    std::swap(free_[selection_() % free_.size()], free_.back());
    Send(*free_.back(), backlog_.front());
    free_.pop_back();
  }
  // Few at a time, so that a burst of responses does not hold up the plan.
  std::array<epoll_event, 16> events;
  const int count = epoll_wait(epoll_, events.data(), events.size(), 0);
  for (int i = 0; i < count; ++i) {
    Receive(*static_cast<Connection*>(events[i].data.ptr));
  }
  if (count > 0 || waiting_ == Waiting::kSpin) return;
  const int64_t left_ns = until_ns - NowNs();
  if (left_ns <= 0) return;
  pollfd responses{.fd = epoll_, .events = POLLIN};
  const timespec left = absl::ToTimespec(absl::Nanoseconds(left_ns));
  ppoll(&responses, 1, &left, nullptr);
}

absl::Duration LoadGenerator::Offer(double per_second, absl::Duration duration,
                                    Excess excess) {
  std::exponential_distribution<double> gap_ns(per_second / 1e9);
  const int64_t start = NowNs();
  const int64_t end = start + absl::ToInt64Nanoseconds(duration);
  int64_t calm = end;
  int64_t now = start;
  for (int64_t next = start; next < end && status_.ok(); Step(next)) {
    const int64_t before = std::exchange(now, NowNs());
    if (now - next > kHeldUpNs) tally_.stalls.push_back({before, now});
    if (Outstanding() <= kFewOutstanding) calm = std::min(calm, now);
    for (; next <= now && next < end; next += std::llround(gap_ns(random_))) {
      const Request request = Plan(next);
      if (excess == Excess::kShed && backlog_.size() >= free_.size()) {
        ++tally_.shed;
      } else {
        backlog_.push_back(request);
      }
    }
  }
  return absl::Nanoseconds(calm - start);
}

void LoadGenerator::Saturate(int connections, absl::Duration duration) {
  const size_t wanted = std::min<size_t>(connections, connections_.size());
  const int64_t end = NowNs() + absl::ToInt64Nanoseconds(duration);
  for (int64_t now = 0; (now = NowNs()) < end && status_.ok(); Step(end)) {
    // The connections that were freed last, so that the others stay idle.
    for (; Outstanding() < wanted; free_.pop_back()) {
      Send(*free_.back(), Plan(now));
    }
  }
}

void LoadGenerator::Finish() {
  const int64_t end = NowNs() + kPatienceNs;
  for (; Outstanding() > 0 && status_.ok(); Step(end)) {
    if (NowNs() > end) status_ = absl::InternalError("no response came");
  }
}

Tally LoadGenerator::TakeTally() { return std::exchange(tally_, {}); }

}  // namespace baton::bench
