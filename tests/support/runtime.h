// Two ways to give a test a runtime of its own, and helpers for putting fibers
// in order. Options that a test leaves automatic come from the BATON_*
// variables, which is how ways.bzl runs one binary in many configurations.

#ifndef BATON_TESTS_SUPPORT_RUNTIME_H_
#define BATON_TESTS_SUPPORT_RUNTIME_H_

#include <cstdlib>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "baton/fiber.h"
#include "baton/runtime.h"
#include "gtest/gtest.h"
#include "kernel_shim/sanitizers.h"
#include "tests/support/child.h"

// A TEST that runs in a child process, unprivileged if BATON_TEST_UNPRIVILEGED
// is set. The body starts the runtime, or lets Spawn do so; Shutdown must
// succeed after it.
#define ISOLATED_TEST(suite, name)                                  \
  void suite##name##Body();                                         \
  TEST(suite, name) { ::baton::test::Isolated(suite##name##Body); } \
  void suite##name##Body()

namespace baton::test {

// Drops privileges if BATON_TEST_UNPRIVILEGED is set.
absl::Status ChooseUser();

// What ISOLATED_TEST does. Returns the child's output.
std::string Isolated(absl::FunctionRef<void()> body,
                     absl::Duration timeout = kHangTimeout);

// Init, which must succeed.
void Start(const Options& options = {});

// One slot and no preemption: a fiber runs until it waits, yields or blocks.
inline constexpr Options kUnsliced = {.slots = 1,
                                      .time_slice = absl::Hours(1),
                                      .preemption = Preemption::kCooperative};

// Starts a runtime whose fibers keep their slots even when they block. Any may
// do so unawares, in a page fault or in a sanitizer's allocator.
void StartInOrder(const Options& options = kUnsliced);

// Init before each test and Shutdown after it, in this process. SIGALRM ends a
// test that hangs.
class RuntimeTest : public testing::Test {
 protected:
  explicit RuntimeTest(const Options& options = {},
                       void (*start)(const Options&) = &Start)
      : options_(options), start_(start) {}
  void SetUp() override;
  void TearDown() override;

 private:
  const Options options_;
  void (*const start_)(const Options&);
};

// A wait this long ends only for another reason.
inline constexpr absl::Duration kAges = absl::Hours(1);

using kernel::kThreadSanitizer;
inline constexpr bool kSanitizer =
    kThreadSanitizer || kernel::kAddressSanitizer;

// Whether this is an emulated guest, where code runs many times slower.
inline bool Emulated() { return std::getenv("BATON_TEST_EMULATED") != nullptr; }

template <class F>
decltype(auto) InFiber(F&& fn) {
  return Spawn(std::forward<F>(fn)).Join();
}

// Polls until `condition` holds, with plain sleeps that baton is not told of.
void Await(absl::FunctionRef<bool()> condition);

// Computes for that much of the calling thread's CPU time, with no baton call.
void Burn(absl::Duration cpu_time);

}  // namespace baton::test

#endif  // BATON_TESTS_SUPPORT_RUNTIME_H_
