// Telling a thread that sleeps from one that waits for a CPU.

#include "runtime/core/pulse.h"

#include <unistd.h>

#include <atomic>

#include "gtest/gtest.h"
#include "tests/sched/workloads.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

namespace baton::test {
namespace {

using internal::Pulse;

// On the caller's CPU, the other thread's clock stands still between readings.
ISOLATED_TEST(Pulses, AnExactReadingNeverRestsOnAGuessThatAThreadSleeps) {
  if (kSanitizer) GTEST_SKIP() << "a thread may sleep in the sanitizer";
  ASSERT_TRUE(SetCpus(0, {CpusOf()[0]}));
  std::atomic<pid_t> thread = 0;
  const Repeater runnable([&] { thread = gettid(); });
  Await([&] { return thread != 0; });
  for (int i = 0; i < 100; ++i) {
    Pulse pulse;
    pulse.Take(thread, kernel::Now(), /*exact=*/false);
    pulse.Take(thread, kernel::Now(), /*exact=*/false);
    ASSERT_EQ(pulse.Take(thread, kernel::Now(), /*exact=*/true),
              Pulse::kComputing);
  }
}

}  // namespace
}  // namespace baton::test
