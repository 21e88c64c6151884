#include "tests/compat/differential.h"

#include <sys/resource.h>
#include <unistd.h>

#include <cstdio>
#include <system_error>
#include <utility>

#include "tests/support/runtime.h"

namespace baton::test {

void Crew::Go(std::function<void()> task) {
  if (!options_) {
    threads_.emplace_back(std::move(task));
    return;
  }
  Init(*options_).IgnoreError();  // Unless it is running.
  fibers_.push_back(Spawn(std::move(task)));
}

void Crew::Join() {
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
  for (Fiber<>& fiber : std::exchange(fibers_, {})) {
    try {
      fiber.Join();
    } catch (const std::system_error& error) {
      if (error.code() != std::errc::operation_canceled) throw;
    }
  }
}

void Crew::Run(int count, const std::function<void(int)>& task) {
  for (int i = 0; i < count; ++i) Go([&task, i] { task(i); });
  Join();
}

void Crew::Disband() {
  Join();
  EXPECT_EQ(Shutdown(), absl::OkStatus());
}

void Crew::Stir() {
  baton::SleepFor(absl::Microseconds(100));
  Burn(absl::Microseconds(500));
}

void Say(std::string_view text) {
  if (write(STDOUT_FILENO, text.data(), text.size()) < 0) _exit(1);
}

void Say(std::string_view what, int64_t number) {
  char digits[24];
  std::snprintf(digits, sizeof digits, " %jd;", intmax_t{number});
  Say(what);
  Say(digits);
}

void ExpectAlike(void (*program)(Crew&), const std::string& output,
                 int signal) {
  const std::pair<const char*, std::optional<Options>> ways[] = {
      {"threads", std::nullopt},
      {"fibers, one slot", Options{.slots = 1}},
      {"fibers, three slots", Options{.slots = 3}},
      {"fibers, ticks", Options{.preemption = Preemption::kTick}}};
  for (const auto& way : ways) {
    const Outcome outcome = RunChild([&] {
      const rlimit no_core = {};
      setrlimit(RLIMIT_CORE, &no_core);
      Crew crew(way.second);
      program(crew);
      crew.Disband();
    });
    EXPECT_TRUE(!outcome.hung && outcome.signal == signal &&
                outcome.exit_code == (signal != 0 ? -1 : 0) &&
                outcome.output == output)
        << "on " << way.first << " " << outcome << "\nand not:\n"
        << output;
  }
}

}  // namespace baton::test
