// A load generator for a job server on 127.0.0.1. It never sleeps, so it wants
// a CPU to itself. A connection carries one request at a time.

#ifndef BATON_TOOLS_BENCH_SERVER_LOAD_H_
#define BATON_TOOLS_BENCH_SERVER_LOAD_H_

#include <cstdint>
#include <deque>
#include <random>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace baton::bench {

enum class Workload {
  kTrivial,  // Every request asks for nothing.
  kMixed,    // 5 us of CPU; but 1% take 3 ms of CPU, and 1% block for 5 ms.
};

// What came of the requests since the last TakeTally.
struct Tally {
  double answered() const {
    return static_cast<double>(short_ns.size() + long_ns.size());
  }

  // From the planned time of sending to the whole response.
  std::vector<double> short_ns;
  std::vector<double> long_ns;
  // From the planned time to the sending: the generator was held up, or found
  // every connection busy.
  std::vector<double> late_ns;
  int64_t shed = 0;
};

// After an error, which status() keeps, every call returns at once.
class LoadGenerator {
 public:
  // What becomes of a request that finds every connection busy.
  enum class Excess { kQueue, kShed };

  // Generators with one seed plan the same requests at the same times.
  LoadGenerator(uint16_t port, Workload workload, uint64_t seed);
  ~LoadGenerator();
  LoadGenerator(const LoadGenerator&) = delete;
  LoadGenerator& operator=(const LoadGenerator&) = delete;

  // Opens `count` more connections, and has one trivial request answered on
  // each. Call it while no request is outstanding; it clears the tally.
  void Connect(int count);

  // Open loop: plans requests at Poisson arrivals, however the server fares.
  // Returns how long it took until only a few were outstanding, or `duration`
  // if that never came.
  absl::Duration Offer(double per_second, absl::Duration duration,
                       Excess excess);

  // Closed loop: keeps a request outstanding on `connections` of them.
  void Saturate(int connections, absl::Duration duration);

  // Waits for the requests that Offer or Saturate left outstanding.
  void Finish();

  Tally TakeTally();
  const absl::Status& status() const { return status_; }

 private:
  enum Kind : uint8_t { kNothing, kShort, kBurn, kBlock };
  struct Request {
    int64_t planned_ns = 0;
    Kind kind = kNothing;
  };
  struct Connection {
    int fd = -1;
    Request request;
    size_t received = 0;
  };

  Request Plan(int64_t when_ns);
  void Send(Connection& connection, Request request);
  void Receive(Connection& connection);
  // Sends the backlog as far as connections are free, and takes responses.
  void Step();
  size_t Outstanding() const {
    return backlog_.size() + connections_.size() - free_.size();
  }

  const uint16_t port_;
  const Workload workload_;
  const int epoll_;
  std::mt19937_64 random_;
  std::vector<Kind> deck_;  // Dealt in random order: the shares are exact.
  std::deque<Connection> connections_;
  std::deque<Connection*> free_;  // Longest unused first.
  std::deque<Request> backlog_;
  Tally tally_;
  absl::Status status_;
};

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_LOAD_H_
