#include <sched.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "kernel_shim/rseq.h"
#include "tests/support/child.h"
#include "tests/support/confine.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/command.h"

namespace baton::doctor {
namespace {

using test::InChild;

Finding Check(const std::string& name, const std::string& root = "") {
  for (const Finding& finding : Examine(root)) {
    if (finding.name == name) return finding;
  }
  ADD_FAILURE() << "no check of " << name;
  return {};
}

void ExpectLimited(const Finding& finding, const std::string& in_fix) {
  EXPECT_EQ(finding.verdict, Verdict::kLimited) << finding.detail;
  EXPECT_NE(finding.fallback, "");
  EXPECT_NE(finding.cost, "");
  EXPECT_NE(finding.fix.find(in_fix), std::string::npos) << finding.fix;
}

test::Outcome RunDoctor(const std::vector<std::string>& args,
                        const char* slots) {
  return test::RunChild([&] {
    setenv("BATON_SLOTS", slots, 1);
    cli::CommandLine line("baton doctor", args);
    std::exit(DoctorMain(line));
  });
}

TEST(Doctor, NamesTheFallbackForEachRefusedCall) {
  const std::pair<const char*, const char*> cases[] = {
      {"membarrier", "membarrier"},      {"sched_setaffinity", "pinning"},
      {"sched_setattr", "short_slices"}, {"prctl", "futex_hash"},
      {"madvise", "light_guards"},       {"bpf", "bpf"}};
  for (const auto& each : cases) {
    SCOPED_TRACE(each.first);
    InChild([&] {
      SKIP_UNLESS_OK(test::Refuse(each.first));
      ExpectLimited(Check(each.second), each.first);
    });
  }
}

TEST(Doctor, TriesTheSignalThatTheModeUses) {
  InChild([] {
    SKIP_UNLESS_OK(test::Refuse("timer_create"));
    setenv("BATON_PREEMPTION", "signal", 1);
    EXPECT_EQ(Check("signals").verdict, Verdict::kOk);
    setenv("BATON_PREEMPTION", "tick", 1);
    ExpectLimited(Check("signals"), "timer_create");

    SKIP_UNLESS_OK(test::Refuse("rt_tgsigqueueinfo"));
    setenv("BATON_PREEMPTION", "signal", 1);
    ExpectLimited(Check("signals"), "rt_tgsigqueueinfo");
    unsetenv("BATON_PREEMPTION");
    EXPECT_EQ(Check("signals").verdict, Verdict::kOk);
  });
}

TEST(Doctor, WarnsOfPoliciesWhoseWakeUpsDoNotPreempt) {
  InChild([] {
    SKIP_UNLESS_OK(test::DropPrivileges());
    SKIP_UNLESS_OK(test::UsePolicy(SCHED_OTHER));
    EXPECT_EQ(Check("policy").verdict, Verdict::kOk);
    for (const int policy : {SCHED_BATCH, SCHED_IDLE}) {
      SKIP_UNLESS_OK(test::UsePolicy(policy));
      ExpectLimited(Check("policy"), "chrt --other");
    }
  });
}

TEST(Doctor, TellsWhetherARealTimeFiberCanBePreempted) {
  for (const int policy : {SCHED_FIFO, SCHED_RR}) {
    InChild([&] {
      SKIP_UNLESS_OK(test::UsePolicy(policy));
      ExpectLimited(Check("policy"), "BATON_PREEMPTION=signal");
      EXPECT_NE(Check("options").detail.find("tick"), std::string::npos);
      SKIP_UNLESS_OK(test::ForbidRealTime());
      ExpectLimited(Check("policy"), "RLIMIT_RTPRIO");
    });
  }
}

// Also run with rseq turned off.
TEST(Doctor, TellsWhyThereIsNoRseq) {
  InChild([] {
    if (kernel::RseqAvailable()) {
      EXPECT_EQ(Check("rseq").verdict, Verdict::kOk);
      return;
    }
    ExpectLimited(Check("rseq"), "GLIBC_TUNABLES");
    SKIP_UNLESS_OK(test::Refuse("rseq"));
    ExpectLimited(Check("rseq"), "seccomp");
  });
}

TEST(Doctor, OnlyTracingNeedsPrivilege) {
  InChild([] {
    const std::vector<Finding> before = Examine();
    SKIP_UNLESS_OK(test::DropPrivileges());
    ExpectLimited(Check("bpf"), "CAP_BPF");
    for (const Finding& finding : before) {
      if (finding.name == "bpf") continue;
      EXPECT_EQ(Check(finding.name).verdict, finding.verdict) << finding.name;
    }
  });
}

TEST(Doctor, NoticesThatProcIsMissing) {
  InChild([] {
    EXPECT_EQ(Check("proc").verdict, Verdict::kOk);
    SKIP_UNLESS_OK(test::HideProc());
    ExpectLimited(Check("proc"), "mount /proc");
  });
}

TEST(Doctor, NamesTheThreadLimit) {
  InChild([] {
    SKIP_UNLESS_OK(test::LimitThreads(40));
    ExpectLimited(Check("threads"), "RLIMIT_NPROC");
    SKIP_UNLESS_OK(test::LimitThreads(1));
    EXPECT_EQ(Check("threads").verdict, Verdict::kError);
  });
}

TEST(Doctor, ReportsAQuota) {
  const std::string root = testing::TempDir() + "quota";
  std::filesystem::create_directories(root + "/proc/self");
  std::ofstream(root + "/proc/self/cgroup") << "0::/\n";
  std::ofstream(root + "/proc/self/mountinfo") << "3 2 0:9 / / rw - cgroup2\n";
  std::ofstream(root + "/cpu.max") << "50000 100000\n";
  InChild([&] {
    ExpectLimited(Check("quota", root), "whole CPUs");
    EXPECT_TRUE(Check("quota", root).detail.ends_with("quota of 0.5"));
    EXPECT_TRUE(Check("options", root).detail.starts_with("1 slot,"));
  });
}

TEST(Doctor, FailsOnlyIfBatonWouldNotStart) {
  test::Outcome outcome = RunDoctor({}, "3");
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
  EXPECT_TRUE(outcome.output.starts_with("options       ok        3 slots,"));

  outcome = RunDoctor({}, "\033\xff");
  EXPECT_EQ(outcome.exit_code, 1) << outcome;
  EXPECT_TRUE(
      outcome.output.starts_with("options       error     BATON_SLOTS"));
  EXPECT_EQ(outcome.output.find_first_of("\033\xff"), std::string::npos);

  outcome = RunDoctor({"--json"}, "\033\xff");
  EXPECT_EQ(outcome.exit_code, 1) << outcome;
  EXPECT_TRUE(outcome.output.starts_with(R"({
  "version": 1,
  "checks": {
    "options": {
      "status": "error",)"))
      << outcome;
}

}  // namespace
}  // namespace baton::doctor
