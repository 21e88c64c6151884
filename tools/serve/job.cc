#include "tools/serve/job.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "tools/bench/harness/measure.h"

namespace baton::serve {
namespace {

bool ParseNumber(std::string_view text, uint32_t& number) {
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  return error == std::errc() && stop == end;
}

}  // namespace

std::optional<Job> ParseJob(std::string_view query) {
  Job job;
  std::array<bool, 4> seen = {};
  const auto once = [&seen](size_t i) { return !std::exchange(seen[i], true); };
  while (!query.empty()) {
    std::string_view value = TakeUntil(query, '&');
    if (value.empty()) continue;
    const std::string_view name = TakeUntil(value, '=');
    bool valid = false;
    if (name == "cpu_us") {
      valid = once(0) && ParseNumber(value, job.cpu_us);
    } else if (name == "block_us") {
      valid = once(1) && ParseNumber(value, job.block_us);
    } else if (name == "calls") {
      valid = once(2) && ParseNumber(value, job.calls);
    } else if (name == "first") {
      job.block_first = value == "block";
      valid = once(3) && (job.block_first || value == "cpu");
    }
    if (!valid) return std::nullopt;
  }
  if (job.calls == 0 || job.calls > kMaxJobCalls ||
      std::max(job.cpu_us, job.block_us) > kMaxJobMicros / job.calls) {
    return std::nullopt;
  }
  return job;
}

std::string JobQuery(const Job& job) {
  std::string query;
  if (job.cpu_us > 0) absl::StrAppend(&query, "&cpu_us=", job.cpu_us);
  if (job.block_us > 0) absl::StrAppend(&query, "&block_us=", job.block_us);
  if (job.block_first) absl::StrAppend(&query, "&first=block");
  if (job.calls != 1) absl::StrAppend(&query, "&calls=", job.calls);
  return query.erase(0, 1);
}

std::string JobUsage() {
  return absl::StrCat(
      "the parameters, each at most once, are first (cpu or block), calls (1 "
      "to ",
      kMaxJobCalls,
      "), and cpu_us and block_us: whole numbers that, times calls, are at "
      "most ",
      kMaxJobMicros);
}

void RunJob(const Job& job) {
  const auto block = [&job] {
    if (job.block_us > 0) bench::BlockFor(absl::Microseconds(job.block_us));
  };
  for (uint32_t call = 0; call < job.calls; ++call) {
    if (job.block_first) block();
    if (job.cpu_us > 0) {
      bench::Spin(bench::SpinsFor(absl::Microseconds(job.cpu_us)));
    }
    if (!job.block_first) block();
  }
}

void CalibrateJobs() { bench::SpinsFor(absl::ZeroDuration()); }

std::string_view TakeUntil(std::string_view& text, char separator) {
  const std::string_view front = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(front.size() + 1, text.size()));
  return front;
}

}  // namespace baton::serve
