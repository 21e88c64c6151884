// Three stages joined by bounded channels: one fiber produces lines, four parse
// them and one adds them up. Memory stays bounded whichever stage is slow, and
// an error in any stage stops them all.

#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "baton/baton.h"

namespace {

absl::Status Produce(const std::vector<std::string>& input,
                     baton::Channel<std::string>& lines) {
  const absl::Cleanup close = [&] { lines.Close(); };
  for (const std::string& line : input) {
    if (absl::Status status = lines.Send(line); !status.ok()) return status;
  }
  return absl::OkStatus();
}

absl::Status Parse(baton::Channel<std::string>& lines,
                   baton::Channel<int64_t>& numbers) {
  for (const std::string& line : lines) {
    int64_t number = 0;
    if (!absl::SimpleAtoi(line, &number)) {
      return absl::InvalidArgumentError("not a number: " + line);
    }
    if (absl::Status sent = numbers.Send(number); !sent.ok()) return sent;
  }
  return baton::CancelStatus();
}

absl::StatusOr<int64_t> Sum(const std::vector<std::string>& input) {
  baton::Channel<std::string> lines(16);
  baton::Channel<int64_t> numbers(16);
  int64_t sum = 0;

  baton::Scope stages;
  stages.Spawn([&] { return Produce(input, lines); });
  stages.Spawn([&] {
    baton::Scope parsers;
    for (int i = 0; i < 4; ++i) {
      parsers.Spawn([&] { return Parse(lines, numbers); });
    }
    const absl::Cleanup close = [&] { numbers.Close(); };
    return parsers.Join();
  });
  stages.Spawn([&] {
    for (int64_t number : numbers) sum += number;
  });
  if (absl::Status status = stages.Join(); !status.ok()) return status;
  return sum;
}

}  // namespace

int main() {
  std::vector<std::string> input;
  for (int i = 1; i <= 1000; ++i) input.push_back(std::to_string(i));
  const int64_t sum = Sum(input).value_or(0);
  std::cout << sum << '\n';

  input[100] = "ten";
  const absl::Status failure = Sum(input).status();
  std::cout << failure << '\n';
  return sum == 500'500 && absl::IsInvalidArgument(failure) ? 0 : 1;
}
