// A load generator for job servers on 127.0.0.1. A connection carries one
// request at a time.

#ifndef BATON_TOOLS_BENCH_SERVER_LOAD_H_
#define BATON_TOOLS_BENCH_SERVER_LOAD_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tools/bench/server/stalls.h"
#include "tools/serve/job.h"
#include "tools/serve/job_session.h"

namespace baton::bench {

// What the requests ask for. The default is nothing at all.
struct Mix {
  struct Share {
    int per_mille = 0;
    serve::Job job;
  };

  serve::Job short_job;  // What the others leave.
  std::vector<Share> long_jobs = {};
};

// What came of the requests since the last TakeTally.
struct Tally {
  double answered() const {
    return static_cast<double>(shorts.size() + longs.size());
  }

  // From the planned time of sending to the whole response.
  std::vector<Timing> shorts;
  std::vector<Timing> longs;
  // From the planned time to the sending: the generator was held up, or found
  // every connection busy.
  std::vector<double> late_ns;
  int64_t shed = 0;     // By the generator.
  int64_t refused = 0;  // By the server. These are not among the answered.
  // When Offer was itself kept from running while a request was due.
  std::vector<Interval> stalls;
};

// One connection, in some protocol.
class Client {
 public:
  virtual ~Client() = default;

  // Has an edge of input whenever there is more for Receive.
  virtual int fd() const = 0;
  virtual absl::Status Send(const serve::Job& job) = 0;
  // Takes what has arrived, and returns whether that completed the response.
  virtual absl::StatusOr<bool> Receive() = 0;
  // Whether the response that Receive completed was a refusal.
  virtual bool refused() const { return false; }
};

using Protocol =
    std::function<absl::StatusOr<std::unique_ptr<Client>>(uint16_t port)>;

// Returns a socket that blocks, and that closes with a reset.
absl::StatusOr<int> ConnectToLoopback(uint16_t port);

std::string RequestText(const serve::Job& job);

// Sends RequestText, and expects exactly `response`, which must outlive it, or
// a refusal.
Protocol Http(std::string_view response = serve::kJobDone);

// After an error, which status() keeps, every call returns at once.
class LoadGenerator {
 public:
  // What becomes of a request that finds every connection busy.
  enum class Excess { kQueue, kShed };

  // What it does when nothing is due. To spin is exact, but takes a whole CPU.
  enum class Waiting { kSpin, kSleep };

  // Connections go to each of `ports` in turn. Generators with one seed plan
  // the same requests at the same times.
  LoadGenerator(std::vector<uint16_t> ports, const Mix& mix, uint64_t seed,
                Waiting waiting = Waiting::kSpin);
  ~LoadGenerator();
  LoadGenerator(const LoadGenerator&) = delete;
  LoadGenerator& operator=(const LoadGenerator&) = delete;

  // Opens `count` more connections, and has one trivial request answered on
  // each. Call it while no request is outstanding; it clears the tally.
  void Connect(int count, const Protocol& protocol = Http());

  // Open loop: plans requests at Poisson arrivals, however the server fares,
  // and sends each on a free connection chosen at random.
  // Returns how long it took until only a few were outstanding, or `duration`
  // if that never came.
  absl::Duration Offer(double per_second, absl::Duration duration,
                       Excess excess);

  // Closed loop: keeps a request outstanding on `connections` of them.
  void Saturate(int connections, absl::Duration duration);

  // Waits for the requests that Offer or Saturate left outstanding.
  void Finish();

  const Tally& tally() const { return tally_; }
  Tally TakeTally();
  const absl::Status& status() const { return status_; }

 private:
  using Kind = size_t;  // An index into `jobs_`.
  static constexpr Kind kNothing = 0;
  static constexpr Kind kShort = 1;  // The long ones follow.

  struct Request {
    int64_t planned_ns = 0;
    Kind kind = kNothing;
  };
  struct Connection {
    std::unique_ptr<Client> client;
    Request request = {};
  };

  Request Plan(int64_t when_ns);
  void Send(Connection& connection, Request request);
  void Receive(Connection& connection);
  // Sends the backlog as far as connections are free, and takes responses. If
  // there are none it may sleep, until `until_ns` at the latest.
  void Step(int64_t until_ns);
  size_t Outstanding() const {
    return backlog_.size() + connections_.size() - free_.size();
  }

  const std::vector<uint16_t> ports_;
  const Waiting waiting_;
  const int epoll_;
  std::mt19937_64 random_;      // For the plan, which no server can affect.
  std::minstd_rand selection_;  // For the choice of connections.
  std::vector<serve::Job> jobs_;
  std::vector<Kind> deck_;  // Dealt in random order: the shares are exact.
  size_t dealt_ = 0;
  std::deque<Connection> connections_;
  std::vector<Connection*> free_;
  std::deque<Request> backlog_;
  Tally tally_;
  absl::Status status_;
};

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_LOAD_H_
