// A hostile machine: delays at the scheduler's racy spots, signals, forced
// migration, a CPU mask that changes and threads that cannot be created. All of
// it stays inside this process.

#ifndef BATON_TESTS_STRESS_CHAOS_H_
#define BATON_TESTS_STRESS_CHAOS_H_

#include <atomic>
#include <cstdint>
#include <thread>

#include "tests/stress/check.h"

namespace baton::stress {

struct ChaosOptions {
  int delay_one_in = 0;  // Of the scheduler's chaos points. Zero: none.
  bool signals = false;
  bool migration = false;
  bool failing_threads = false;
  bool resizing = false;
};

struct ChaosCounts {
  uint64_t delays = 0;
  uint64_t signals = 0;
  uint64_t migrations = 0;
  uint64_t masks = 0;
  uint64_t refused_threads = 0;
};

// Call once, before baton starts.
void InstallSignalHandlers();

// What has been injected since the process began.
ChaosCounts CountChaos();

// Injects faults while it lives. One at a time.
class Chaos {
 public:
  Chaos(const ChaosOptions& options, Random random);
  ~Chaos();

 private:
  void Harass(const ChaosOptions& options, Random random);

  std::atomic<bool> stop_{false};
  std::thread thread_;
};

}  // namespace baton::stress

#endif  // BATON_TESTS_STRESS_CHAOS_H_
