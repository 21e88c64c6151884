// What a request asks of the example server.

#ifndef BATON_TOOLS_SERVE_JOB_H_
#define BATON_TOOLS_SERVE_JOB_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace baton::serve {

// The most that a job may compute, and the most that it may sleep, in all.
inline constexpr uint32_t kMaxJobMicros = 10'000'000;
inline constexpr uint32_t kMaxJobCalls = 10'000;

// Computes without a call of any kind, and sleeps in a plain nanosleep.
struct Job {
  friend bool operator==(const Job&, const Job&) = default;

  uint32_t cpu_us = 0;
  uint32_t block_us = 0;
  bool block_first = false;  // "first=block"; the default is "first=cpu".
  uint32_t calls = 1;        // How many times it does both.
};

// Reads a query such as "cpu_us=5&block_us=300&first=block&calls=2". Any
// parameter may be left out; none may be unknown, repeated or out of range.
std::optional<Job> ParseJob(std::string_view query);

// The shortest query that ParseJob reads as `job`.
std::string JobQuery(const Job& job);

// What ParseJob accepts, for a client that sent something else.
std::string JobUsage();

void RunJob(const Job& job);

// Measures this CPU's speed, which the first job would otherwise do.
void CalibrateJobs();

// Removes and returns what comes before `separator`, and drops that too.
std::string_view TakeUntil(std::string_view& text, char separator);

}  // namespace baton::serve

#endif  // BATON_TOOLS_SERVE_JOB_H_
