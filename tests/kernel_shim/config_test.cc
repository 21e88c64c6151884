// Options, and the limits and kernel text that they are resolved against.

#include "runtime/base/config.h"

#include <sys/resource.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "kernel_shim/limits.h"
#include "kernel_shim/text.h"
#include "runtime/base/parse.h"

namespace baton::internal {
namespace {

using Paths = std::vector<std::string>;
using kernel::CgroupDirectories;

TEST(Parse, DurationsAsPeopleWriteThem) {
  for (const char* text :
       {"500us", "0.5ms", ".5MS", " 500 US\r\n", "500\u00b5s", "500\u03bcs",
        "+500usec", "500 microseconds", "500,000ns", "0.0005s", "'500us'",
        "0ms 500us", "500\u00a0us", "\ufeff500us", "0,5ms"}) {
    EXPECT_EQ(ParseDuration(text), absl::Microseconds(500)) << text;
  }
  EXPECT_EQ(ParseDuration("1h30m"), absl::Minutes(90));
  EXPECT_EQ(ParseDuration(" 0 "), absl::ZeroDuration());
  EXPECT_EQ(ParseDuration("0.1ns"), absl::Nanoseconds(1));
  for (const char* text : {"", "500", "us", "-1ms", "1ms5", "1.2.3s", "inf",
                           "1e3us", "5 parsecs", "9999999h"}) {
    EXPECT_EQ(ParseDuration(text), std::nullopt) << text;
  }
}

TEST(Parse, SizesAsPeopleWriteThem) {
  for (const char* text : {"262144", "262,144", "256k", "256K", "256 kB",
                           " 256KiB ", "256Ki", "0.25M", "262144 bytes"}) {
    EXPECT_EQ(ParseSize(text), 256 << 10) << text;
  }
  for (const char* text :
       {"", "k", "-1", "1kk", "1k1", "0x100", "1 2", "99999999999T"}) {
    EXPECT_EQ(ParseSize(text), std::nullopt) << text;
  }
}

TEST(Parse, WholeNumbersAsPeopleWriteThem) {
  for (const char* text :
       {"10000", " +10,000 ", "10_000", "010000", "10000.0"}) {
    EXPECT_EQ(ParseWholeNumber(text), 10'000) << text;
  }
  // Half of the world reads 10.000 as ten thousand.
  for (const char* text :
       {"", "1.5", "1,5", "10.000", "-1", "4x", "18446744073709551617"}) {
    EXPECT_EQ(ParseWholeNumber(text), std::nullopt) << text;
  }
}

TEST(KernelText, StatusFields) {
  constexpr char kStatus[] =
      "Name:\tState:\nState:\tS (sleeping)\nnonvoluntary_ctxt_switches:\t7\n"
      "voluntary_ctxt_switches:\t12";
  EXPECT_EQ(kernel::StatusField(kStatus, "State"), "S");
  EXPECT_FALSE(kernel::StatusField(kStatus, "Stat"));
  EXPECT_FALSE(kernel::StatusField(kStatus, "voluntary_ctxt_switches"));
}

TEST(KernelText, BusyTicksLeaveOutIdleAndStolenTime) {
  EXPECT_EQ(kernel::ParseBusyTicks("cpu  9 9 9 9 9 9 9 9 9 9\n"
                                   "cpu0 1 2 4 1000 1000 8 16 1000 1 0\n"
                                   "cpu2 5 0 0 1000\nintr 3\n"),
            (std::vector<int64_t>{31, 0, 5}));
}

constexpr char kV2Mount[] = "3 2 0:9 / /cg rw shared:4 - cgroup2 cgroup2 rw\n";
constexpr char kV1Mounts[] =
    "4 2 0:1 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
    "5 2 0:2 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "6 2 0:3 / /cg/pids rw - cgroup cgroup rw,pids\n"
    "7 2 0:4 / /cg/unified rw - cgroup2 cgroup2 rw\n";

TEST(KernelText, CgroupDirectories) {
  EXPECT_EQ(CgroupDirectories("cpu", "0::/a/b:c\n", kV2Mount),
            (Paths{"/cg/a/b:c", "/cg/a", "/cg"}));
  EXPECT_EQ(CgroupDirectories("cpu", "0::/\n", kV2Mount), Paths{"/cg"});
  EXPECT_EQ(CgroupDirectories("cpu", "0::/../outside\n", kV2Mount), Paths{});
  EXPECT_EQ(CgroupDirectories("cpu", "0::/u\n3:cpuset:/s\n2:cpu,cpuacct:/a\n",
                              kV1Mounts),
            (Paths{"/cg/cpu,cpuacct/a", "/cg/cpu,cpuacct"}));
  EXPECT_EQ(CgroupDirectories("cpu", "", kV2Mount), Paths{});
}

TEST(KernelText, CgroupMountedBelowItsRoot) {
  constexpr char kMount[] =
      "3 2 0:9 /docker/ab /my\\040cg rw - cgroup cgroup rw,cpu\n";
  EXPECT_EQ(CgroupDirectories("cpu", "2:cpu:/docker/ab\n", kMount),
            Paths{"/my cg"});
  EXPECT_EQ(CgroupDirectories("cpu", "2:cpu:/docker/ab/x\n", kMount),
            (Paths{"/my cg/x", "/my cg"}));
  EXPECT_EQ(CgroupDirectories("cpu", "2:cpu:/docker/abc\n", kMount), Paths{});
}

// A machine whose /proc and cgroup files the test writes.
class Machine : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(root_.data()), nullptr);
    clearenv();
    Write("/proc/self/cgroup", "0::/pod/app\n");
    Write("/proc/self/mountinfo", kV2Mount);
  }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& path, const std::string& text) {
    const std::filesystem::path file = root_ + path;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text;
  }

  Config Resolve(const Options& options = {}) {
    return ResolveConfig(options, root_).value();
  }

  std::string Error(const Options& options = {}) {
    const absl::Status status = ResolveConfig(options, root_).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
    return std::string(status.message());
  }

  static inline const std::string kTemplate = testing::TempDir() + "rootXXXXXX";
  std::string root_ = kTemplate;
  const int cpus_ = kernel::CpuSet::Of(0).Count();
};

TEST_F(Machine, Defaults) {
  const Config config = Resolve();
  EXPECT_EQ(config.slots, cpus_);
  EXPECT_EQ(config.slice, 200'000);
  EXPECT_EQ(config.preemption, Preemption::kAuto);
  EXPECT_EQ(config.pinning, Pinning::kAuto);
  EXPECT_EQ(config.may_spin, cpus_ > 1);
  EXPECT_TRUE(config.watchdog);
}

TEST_F(Machine, OptionsWinOverVariablesWhichWinOverDefaults) {
  setenv("BATON_SLOTS", " 3 ", 1);
  setenv("BATON_TIME_SLICE", "0.5MS", 1);
  setenv("BATON_PREEMPTION", "Tick", 1);
  setenv("BATON_PINNING", "false", 1);
  setenv("BATON_MAX_THREADS", "20,000", 1);
  setenv("BATON_STACK_SIZE", "1MiB", 1);
  Config config = Resolve();
  EXPECT_EQ(config.slots, 3);
  EXPECT_EQ(config.slice, 500'000);
  EXPECT_EQ(config.preemption, Preemption::kTick);
  EXPECT_EQ(config.pinning, Pinning::kOff);
  EXPECT_EQ(config.max_threads, 20'000);
  EXPECT_EQ(config.thread_limit_name, "BATON_MAX_THREADS");
  EXPECT_EQ(config.stack_size, 1 << 20);

  setenv("BATON_SLOTS", "nonsense", 1);
  config = Resolve({.slots = 1024, .pinning = Pinning::kOn, .max_threads = 1});
  EXPECT_EQ(config.slots, 1024);
  EXPECT_EQ(config.pinning, Pinning::kOn);
  EXPECT_EQ(config.thread_limit_name, "Options::max_threads");

  for (const char* automatic : {"", "0", "AUTO"}) {
    setenv("BATON_SLOTS", automatic, 1);
    EXPECT_EQ(Resolve().slots, cpus_);
  }
}

TEST_F(Machine, ErrorsNameTheSettingItsValueAndWhatItAccepts) {
  EXPECT_EQ(Error({.slots = -1}),
            "Options::slots is -1, but must be a whole number from 1 to 1024");
  EXPECT_TRUE(Error({.time_slice = absl::InfiniteDuration()})
                  .starts_with("Options::time_slice is inf,"));
  EXPECT_TRUE(Error({.time_slice = absl::Nanoseconds(0.5)})
                  .starts_with("Options::time_slice is 0.5ns,"));
  EXPECT_TRUE(Error({.stack_size = SIZE_MAX})
                  .starts_with("Options::stack_size is 18446744073709551615,"));
  setenv("BATON_PREEMPTION", "\033[2Jtock", 1);
  EXPECT_EQ(Error(),
            "BATON_PREEMPTION is \"\\033[2Jtock\", but must be auto, signal, "
            "tick or cooperative");

  const std::pair<std::string, std::string> bad_settings[] = {
      {"BATON_SLOTS", "1025"},       {"BATON_SLOTS", "4294967297"},
      {"BATON_TIME_SLICE", "200"},   {"BATON_TIME_SLICE", "19us"},
      {"BATON_TIME_SLICE", "25h"},   {"BATON_PINNING", "maybe"},
      {"BATON_MAX_THREADS", "-5"},   {"BATON_STACK_SIZE", "63k"},
      {"BATON_STACK_SIZE", "1.1GiB"}};
  for (const auto& [name, value] : bad_settings) {
    clearenv();
    setenv(name.c_str(), value.c_str(), 1);
    EXPECT_TRUE(Error().starts_with(name + " is \"" + value + "\", but must"));
  }
}

TEST_F(Machine, TheTightestV2QuotaBinds) {
  Write("/cg/pod/app/cpu.max", "max 100000\n");
  EXPECT_EQ(kernel::CpuQuota(root_), std::nullopt);
  Write("/cg/cpu.max", "400000 100000\n");
  Write("/cg/pod/cpu.max", "25000 50000\n");
  EXPECT_EQ(kernel::CpuQuota(root_), 0.5);
  const Config config = Resolve();
  EXPECT_EQ(config.slots, 1);
  EXPECT_FALSE(config.may_spin);
  EXPECT_EQ(config.pinning, cpus_ > 1 ? Pinning::kOff : Pinning::kAuto);
  EXPECT_EQ(Resolve({.pinning = Pinning::kOn}).pinning, Pinning::kOn);
}

TEST_F(Machine, TheTightestV1QuotaBinds) {
  Write("/proc/self/cgroup", "2:cpu,cpuacct:/pod/app\n0::/\n");
  Write("/proc/self/mountinfo", kV1Mounts);
  Write("/cg/cpu,cpuacct/pod/app/cpu.cfs_quota_us", "-1\n");
  Write("/cg/cpu,cpuacct/pod/app/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(kernel::CpuQuota(root_), std::nullopt);
  Write("/cg/cpu,cpuacct/pod/cpu.cfs_quota_us", "150000\n");
  Write("/cg/cpu,cpuacct/pod/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(kernel::CpuQuota(root_), 1.5);
  EXPECT_EQ(Resolve().slots, std::min(cpus_, 2));
  EXPECT_FALSE(Resolve().may_spin);
}

TEST_F(Machine, AQuotaAboveTheAllowedCpusChangesNothing) {
  Write("/cg/pod/cpu.max", "9223372036854775807 1\n");
  EXPECT_EQ(Resolve().slots, cpus_);
  EXPECT_EQ(Resolve().pinning, Pinning::kAuto);
  EXPECT_EQ(Resolve().may_spin, cpus_ > 1);
}

TEST_F(Machine, SlotsLeaveRoomForTheirHelperThreads) {
  Write("/cg/pod/pids.max", "11\n");
  EXPECT_EQ(Resolve().slots, 1);
  EXPECT_EQ(Resolve({.slots = 2}).slots, 2);
  Write("/cg/pod/pids.max", "12\n");
  EXPECT_EQ(Resolve().slots, std::min(cpus_, 2));
}

TEST_F(Machine, ThreadsAreHalfOfTheTightestLimit) {
  const auto expect_limit = [&](const char* name, int threads) {
    const Config config = Resolve({.stack_size = size_t{1} << 30});
    EXPECT_EQ(config.thread_limit_name, name);
    EXPECT_EQ(config.max_threads, threads);
    EXPECT_TRUE(config.system_thread_limit);
  };
  Write("/cg/pod/app/pids.max", "max\n");
  Write("/proc/sys/kernel/pid_max", "100\n");
  expect_limit("kernel.pid_max", 50);
  Write("/proc/sys/kernel/threads-max", "80\n");
  expect_limit("kernel.threads-max", 40);
  Write("/cg/pod/pids.max", "60\n");
  Write("/proc/meminfo", "MemTotal: 1 kB\nCommitLimit:    43000000 kB\n");
  expect_limit("pids.max", 30);
  Write("/proc/sys/vm/overcommit_memory", "2\n");
  expect_limit("CommitLimit", 20);

  rlimit before;
  getrlimit(RLIMIT_NPROC, &before);
  const rlimit lowered = {1, before.rlim_max};
  setrlimit(RLIMIT_NPROC, &lowered);
  expect_limit("RLIMIT_NPROC", 1);
  setrlimit(RLIMIT_NPROC, &before);
}

}  // namespace
}  // namespace baton::internal
