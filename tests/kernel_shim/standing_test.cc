#include "kernel_shim/standing.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdint>
#include <thread>

#include "gtest/gtest.h"
#include "tests/support/child.h"
#include "tests/support/confine.h"

namespace baton::kernel {
namespace {

using test::InChild;

int Priority() {
  sched_param param = {};
  sched_getparam(0, &param);
  return param.sched_priority;
}

TEST(Standing, ASliceNeedsNoPrivilegeAndChangesNothingElse) {
  InChild([] {
    SKIP_UNLESS_OK(test::DropPrivileges());
    SKIP_UNLESS_OK(test::UsePolicy(SCHED_BATCH));
    ASSERT_EQ(setpriority(PRIO_PROCESS, 0, 19), 0);
    const int64_t usual = KernelSlice();
    if (usual == 0) GTEST_SKIP() << "needs Linux 6.12";

    SetKernelSlice(0, 100'000);
    EXPECT_EQ(KernelSlice(), 100'000);
    std::thread([] {
      SetKernelSlice(getpid(), 20'000'000);
      EXPECT_EQ(KernelSlice(), 100'000);
    }).join();
    EXPECT_EQ(KernelSlice(), 20'000'000);
    SetKernelSlice(0, 0);
    EXPECT_EQ(KernelSlice(), usual);
    EXPECT_EQ(sched_getscheduler(0), SCHED_BATCH);
    EXPECT_EQ(getpriority(PRIO_PROCESS, 0), 19);
  });
}

TEST(Standing, WithoutPrivilegeAPromptThreadOnlyLeavesBatch) {
  InChild([] {
    SKIP_UNLESS_OK(test::ForbidRealTime());
    SKIP_UNLESS_OK(test::UsePolicy(SCHED_BATCH));
    EXPECT_FALSE(IsRealTime());
    EXPECT_FALSE(ShiftRealTimePriority(1));
    EXPECT_FALSE(BecomePrompt());
    EXPECT_EQ(sched_getscheduler(0), SCHED_OTHER);
    EXPECT_EQ(prctl(PR_GET_TIMERSLACK), 1);
  });
}

TEST(Standing, WithItAPromptThreadIsRealTimeUnlessItWasNice) {
  InChild([] {
    std::thread([] {
      ASSERT_EQ(setpriority(PRIO_PROCESS, 0, 19), 0);
      EXPECT_FALSE(BecomePrompt());
      EXPECT_EQ(sched_getscheduler(0), SCHED_OTHER);
      EXPECT_EQ(getpriority(PRIO_PROCESS, 0), 19);
    }).join();
    SKIP_UNLESS_OK(test::UsePolicy(SCHED_FIFO));
    SKIP_UNLESS_OK(test::UsePolicy(SCHED_OTHER));
    if (setpriority(PRIO_PROCESS, 0, 0) != 0) GTEST_SKIP() << "it is nice";
    EXPECT_TRUE(BecomePrompt());
    EXPECT_EQ(sched_getscheduler(0), SCHED_FIFO);
  });
}

TEST(Standing, ARealTimeThreadKeepsItsPolicyAndRisesIfItMay) {
  for (const int policy : {SCHED_FIFO, SCHED_RR}) {
    InChild([&] {
      SKIP_UNLESS_OK(test::UsePolicy(policy));
      EXPECT_TRUE(IsRealTime());
      SetKernelSlice(0, 100'000);
      EXPECT_EQ(KernelSlice(), 0);
      EXPECT_TRUE(BecomePrompt());
      EXPECT_EQ(Priority(), 2);

      SKIP_UNLESS_OK(test::ForbidRealTime());
      EXPECT_FALSE(BecomePrompt());
      EXPECT_TRUE(ShiftRealTimePriority(-1));
      EXPECT_EQ(Priority(), 1);
      EXPECT_EQ(sched_getscheduler(0), policy);
    });
  }
}

TEST(Standing, StaysAsItWasIfTheKernelWillNotTellIt) {
  InChild([] {
    SKIP_UNLESS_OK(test::UsePolicy(SCHED_BATCH));
    SKIP_UNLESS_OK(test::Refuse("sched_getattr"));
    SetKernelSlice(0, 100'000);
    EXPECT_EQ(KernelSlice(), 0);
    EXPECT_FALSE(IsRealTime());
    EXPECT_FALSE(BecomePrompt());
    EXPECT_EQ(sched_getscheduler(0), SCHED_BATCH);
  });
}

}  // namespace
}  // namespace baton::kernel
