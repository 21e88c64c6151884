// Runs test code in a process of its own, where it may crash, exit, hang or
// give up rights without harm to the other tests.
//
//   TEST(Limits, FewFiles) {
//     InChild([] {
//       SKIP_UNLESS_OK(DropPrivileges());
//       EXPECT_TRUE(...);
//     });
//   }
//
// The caller must have no other thread, so no running runtime.

#ifndef BATON_TESTS_SUPPORT_CHILD_H_
#define BATON_TESTS_SUPPORT_CHILD_H_

#include <ostream>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"

// Skips the test, with the status as the reason.
#define SKIP_UNLESS_OK(expression)                                \
  do {                                                            \
    const auto skip_reason = absl::Status(expression);            \
    if (!skip_reason.ok()) GTEST_SKIP() << skip_reason.message(); \
  } while (false)

namespace baton::test {

// What takes this long counts as a hang. No test comes near it.
inline constexpr absl::Duration kHangTimeout = absl::Seconds(25);

struct Outcome {
  int exit_code = -1;  // -1 if a signal ended it.
  int signal = 0;
  bool hung = false;   // Killed at the timeout.
  std::string output;  // Standard output and error; after a hang, also stacks.
};

std::ostream& operator<<(std::ostream& out, const Outcome& outcome);

// Runs `body` in a forked child, which exits with 0 unless an expectation
// failed or it skipped. Whatever the child leaves running is killed.
Outcome RunChild(absl::FunctionRef<void()> body,
                 absl::Duration timeout = kHangTimeout);

// The current test fails or skips if the child did.
void Judge(const Outcome& outcome);

// RunChild and Judge. Returns the child's output.
std::string InChild(absl::FunctionRef<void()> body,
                    absl::Duration timeout = kHangTimeout);

// Whether `body` aborts, having printed `message`. Unlike a death test, this
// notices a hang.
testing::AssertionResult Aborts(absl::FunctionRef<void()> body,
                                const std::string& message);

}  // namespace baton::test

#endif  // BATON_TESTS_SUPPORT_CHILD_H_
