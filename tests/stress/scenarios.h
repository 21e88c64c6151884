// A scenario uses part of the public API for a few milliseconds, checks the
// outcome, and leaves nothing running. Many run at once, called from fibers and
// from plain threads.

#ifndef BATON_TESTS_STRESS_SCENARIOS_H_
#define BATON_TESTS_STRESS_SCENARIOS_H_

#include <vector>

#include "tests/stress/check.h"

namespace baton::stress {

struct Scenario {
  const char* name;
  void (*run)(Random&);
};

std::vector<Scenario> TaskScenarios();
std::vector<Scenario> SyncScenarios();
std::vector<Scenario> SocketScenarios();
std::vector<Scenario> PriorityScenarios();

}  // namespace baton::stress

#endif  // BATON_TESTS_STRESS_SCENARIOS_H_
