// For migrate_pthread_pool.cc: times the same work before and after the move.
// With the argument "measure" it takes medians of seven rounds.

#ifndef BATON_DOCS_EXAMPLES_MIGRATION_H_
#define BATON_DOCS_EXAMPLES_MIGRATION_H_

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <initializer_list>
#include <string_view>
#include <thread>
#include <vector>

namespace migration {

using Clock = std::chrono::steady_clock;

inline double MillisSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start)
      .count();
}

// About a nanosecond a step.
inline void Compute(int steps) {
  uint64_t state = 1;
  for (int i = 0; i < steps; ++i) {
    state = state * 6364136223846793005U + 1;
    asm volatile("" : "+r"(state));
  }
}

inline int Cpus() {
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

class Comparison {
 public:
  // Returns milliseconds, or a negative number if the work came out wrong.
  using Contender = std::function<double()>;

  Comparison(int argc, char** argv, std::initializer_list<const char*> headings)
      : measuring_(argc > 1 && std::string_view(argv[1]) == "measure") {
    std::printf("%-44s", "milliseconds");
    for (const char* heading : headings) std::printf("%14s", heading);
    std::printf("\n");
  }

  // How much work to do: all of it when measuring, and otherwise a tenth.
  int Scaled(int amount) const { return measuring_ ? amount : amount / 10; }

  // Runs the contenders in turn, and prints a line.
  void Add(const char* work, const std::vector<Contender>& contenders) {
    std::vector<std::vector<double>> times(contenders.size());
    for (int round = 0; round < (measuring_ ? 7 : 1); ++round) {
      for (size_t i = 0; i < contenders.size(); ++i) {
        times[i].push_back(contenders[i]());
      }
    }
    std::printf("%-44s", work);
    for (std::vector<double>& samples : times) {
      std::sort(samples.begin(), samples.end());
      failed_ = failed_ || samples.front() < 0;
      std::printf("%14.2f", samples[samples.size() / 2]);
    }
    std::printf("\n");
  }

  int ExitStatus() const { return failed_ ? 1 : 0; }

 private:
  const bool measuring_;
  bool failed_ = false;
};

// `Pool` has Post(task), and Wait(), which may be its last use. Compares a pool
// `Before`, with a thread a CPU and with 64, to a pool `After`.
template <class Before, class After>
void ComparePools(Comparison& comparison) {
  const auto add = [&](const char* name, auto work) {
    comparison.Add(name, {[=] { return work(Before(Cpus())); },
                          [=] { return work(Before(64)); },
                          [=] { return work(After()); }});
  };
  const auto batch = [&](int tasks, auto task) {
    return [task, count = comparison.Scaled(tasks)](auto&& pool) {
      std::atomic<int> done = 0;
      const Clock::time_point start = Clock::now();
      for (int i = 0; i < count; ++i) {
        pool.Post([&] {
          task();
          ++done;
        });
      }
      pool.Wait();
      return done == count ? MillisSince(start) : -1;
    };
  };
  add("100,000 empty tasks", batch(100'000, [] {}));
  add("200 tasks that compute for 1 ms",
      batch(200, [] { Compute(1'000'000); }));
  add("400 tasks that block for 1 ms", batch(400, [] {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }));
  add("a short task's wait behind 8 of 10 ms", [&](auto&& pool) {
    const int steps = comparison.Scaled(10'000'000);
    for (int i = 0; i < 8; ++i) pool.Post([steps] { Compute(steps); });
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    double wait = -1;
    pool.Post([&wait, start = Clock::now()] { wait = MillisSince(start); });
    pool.Wait();
    return wait;
  });
}

}  // namespace migration

#endif  // BATON_DOCS_EXAMPLES_MIGRATION_H_
