// Loads, as values. Times are in nanoseconds.

#ifndef BATON_TESTS_SIM_LOAD_H_
#define BATON_TESTS_SIM_LOAD_H_

#include <cstdint>
#include <string>
#include <vector>

namespace baton::sim {

inline constexpr int64_t kUs = 1'000;
inline constexpr int64_t kMs = 1'000'000;
inline constexpr int64_t kEndless = INT64_MAX / 4;

enum Class { kNormal, kHigh, kBackground };

// A fiber blocks in the kernel and then computes. But with a `depth` it spawns
// `width` children, which have one less, and joins them.
struct Work {
  int64_t block = 0;
  int64_t compute = 0;
  int depth = 0;
  int width = 0;
  Class priority = kNormal;
};

struct Stream {
  Work work;
  // Either requests, which come at random times to the sockets of random slots,
  double per_second = 0;
  // or so many jobs, which a plain thread submits at the time `start`.
  int jobs = 0;
  int64_t start = 0;
};

// Latencies are those of the first stream. All requests of a class are of one
// kind, as under Serve, and the jobs of each other stream are of their own.
struct Load {
  std::string name;
  std::vector<Stream> streams;
  int64_t duration = 0;  // Less if there are only jobs, and they end.
};

// Each of these gives every slot the same to do, however many there are.

// As in `baton bench server`: requests of 5 us, and 1% of each of `rare`.
Load Requests(std::string name, int slots, double per_second_and_slot,
              const std::vector<Work>& rare);
// 1% compute 3 ms and 1% block 5 ms.
Load Mixed(int slots, int per_second_and_slot = 8000);
// 1% block 1 ms and then compute 3 ms.
Load BlockThenCompute(int slots);
// 100 jobs of 2 ms for each slot, all at once.
Load Batch(int slots);
// Short requests beside such a batch, and beside 4 endless fibers a slot.
Load BesideBatch(int slots);
Load BesideEndless(int slots);
// One fiber joins 200 children of 50 us for each slot.
Load FanOut(int slots);
// The same, once every slot has an endless fiber.
Load FanOutBesideEndless(int slots);
// A binary tree of joins, with about 1,024 leaves of 20 us for each slot.
Load Tree(int slots);

// Short requests of that class, beside normal ones at twice what can be served.
Load BesideOverload(int slots, Class priority);
// A fan-out of that class, once every slot has more normal work than it can do.
Load FanOutBesideBacklog(int slots, Class priority);
// Short requests beside more background jobs of 2 ms than can be done.
Load BesideBackground(int slots);
// Requests of 50 us in each class. The high ones alone are too many.
Load ThreeClasses(int slots);

std::vector<Load> AllLoads(int slots);

}  // namespace baton::sim

#endif  // BATON_TESTS_SIM_LOAD_H_
