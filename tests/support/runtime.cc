#include "tests/support/runtime.h"

#include <unistd.h>

#include <cstdlib>
#include <ctime>

#include "tests/support/confine.h"

namespace baton::test {
namespace {

absl::Duration ThreadCpuTime() {
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return absl::DurationFromTimespec(now);
}

}  // namespace

absl::Status ChooseUser() {
  return std::getenv("BATON_TEST_UNPRIVILEGED") != nullptr ? DropPrivileges()
                                                           : absl::OkStatus();
}

std::string Isolated(absl::FunctionRef<void()> body, absl::Duration timeout) {
  return InChild(
      [&] {
        SKIP_UNLESS_OK(ChooseUser());
        body();
        if (!testing::Test::HasFatalFailure()) {
          EXPECT_EQ(Shutdown(), absl::OkStatus());
        }
      },
      timeout);
}

void RuntimeTest::SetUp() {
  alarm(absl::ToInt64Seconds(kHangTimeout));
  start_(options_);
}

void RuntimeTest::TearDown() {
  EXPECT_EQ(Shutdown(), absl::OkStatus());
  alarm(0);
}

void Start(const Options& options) {
  ASSERT_EQ(Init(options), absl::OkStatus());
}

void StartInOrder(const Options& options) {
  setenv("BATON_INTERNAL_NO_WATCHDOG", "1", 1);
  Start(options);
  unsetenv("BATON_INTERNAL_NO_WATCHDOG");
}

void Await(absl::FunctionRef<bool()> condition) {
  while (!condition()) usleep(200);
}

void Burn(absl::Duration cpu_time) {
  const absl::Duration end = ThreadCpuTime() + cpu_time;
  while (ThreadCpuTime() < end) {
    for (int i = 0; i < 5000; ++i) asm volatile("");
  }
}

}  // namespace baton::test
