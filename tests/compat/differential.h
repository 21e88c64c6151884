// Runs one program on std::thread and on fibers, each in a process of its own.
// What it prints, and how it ends, must be the same.

#ifndef BATON_TESTS_COMPAT_DIFFERENTIAL_H_
#define BATON_TESTS_COMPAT_DIFFERENTIAL_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "baton/fiber.h"
#include "baton/runtime.h"

namespace baton::test {

// Starts tasks as threads, or as fibers of a runtime that the first one starts.
class Crew {
 public:
  explicit Crew(std::optional<Options> fibers) : options_(fibers) {}

  void Go(std::function<void()> task);
  // Also for tasks that have ended their thread.
  void Join();
  // Runs `count` tasks, each with its number, and joins them.
  void Run(int count, const std::function<void(int)>& task);
  // Joins, and ends whatever threads were kept for further tasks.
  void Disband();

  // A wait in which a fiber gives up its slot, and then enough work to lose it.
  static void Stir();

 private:
  const std::optional<Options> options_;
  std::vector<std::thread> threads_;
  std::vector<Fiber<>> fibers_;
};

// Writes to standard output, unbuffered. Async-signal-safe.
void Say(std::string_view text);
void Say(std::string_view what, int64_t number);

// The program must print `output` and exit with 0, or else die of `signal`: on
// threads, and on fibers with one slot, with several, and stopped by ticks.
void ExpectAlike(void (*program)(Crew&), const std::string& output,
                 int signal = 0);

}  // namespace baton::test

#endif  // BATON_TESTS_COMPAT_DIFFERENTIAL_H_
