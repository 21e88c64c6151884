// Whole programs: under Valgrind and gdb, with other settings of glibc's, and
// as plug-ins. This one does not link baton.

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "gtest/gtest.h"
#include "tests/support/child.h"

namespace baton::test {
namespace {

// The output of the subject, run after `prefix`.
std::string Subject(const std::string& way, const std::string& prefix = "") {
  const std::string command = "exec " + prefix + " tests/compat/subject " + way;
  const Outcome outcome =
      RunChild([&] { execl("/bin/sh", "sh", "-c", command.c_str(), nullptr); });
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
  return outcome.output;
}

TEST(EndOfMain, LeavesTheProcessToEndWithItsLastTask) {
  EXPECT_EQ(Subject("threads-outlive-main"), "task;last task;exit;");
  EXPECT_EQ(Subject("fibers-outlive-main"), "task;last task;exit;");
  EXPECT_EQ(Subject("start-after-main"), "task;");
}

TEST(Memcheck, FindsNothing) {
  EXPECT_EQ(Subject("work",
                    "valgrind --quiet --error-exitcode=1 --fair-sched=yes "
                    "--leak-check=full --read-inline-info=no --vgdb=no"),
            "36!");
}

TEST(Core, HasTheStackOfEveryFiber) {
  const std::string output = Subject("core");
  if (output.find("ptrace: ") != std::string::npos) {
    GTEST_SKIP() << "gdb may not attach";
  }
  const std::vector<std::string> parts = absl::StrSplit(output, "WaitInAFiber");
  EXPECT_EQ(parts.size() - 1, 5) << output;
}

TEST(Stack, IsWholeWhateverGlibcReservesForThreadLocals) {
  EXPECT_EQ(Subject("stack",
                    "env GLIBC_TUNABLES=glibc.rtld.optional_static_tls=500000"),
            "fits");
}

TEST(Plugin, StaysLoadedAfterDlclose) {
  InChild([] {
    static std::atomic<int> count = 0;
    constexpr char kPath[] = "tests/compat/plugin.so";
    void* const plugin = dlopen(kPath, RTLD_NOW);
    ASSERT_NE(plugin, nullptr) << dlerror();
    reinterpret_cast<void (*)(void (*)())>(dlsym(plugin, "StartCounting"))(
        [] { ++count; });
    ASSERT_EQ(dlclose(plugin), 0);
    EXPECT_NE(dlopen(kPath, RTLD_NOW | RTLD_NOLOAD), nullptr);
    for (const int seen = count; count < seen + 3;) usleep(1000);
  });
}

}  // namespace
}  // namespace baton::test
