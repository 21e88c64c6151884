#include "tools/bench/peers/workload.h"

#include <cstdlib>

#include "absl/time/time.h"

namespace baton::bench {

void Batch::RunLongTask() const {
  if (kind == kSpin) {
    Spin(amount);
  } else if (kind == kBlock) {
    BlockFor(absl::Nanoseconds(amount));
  } else {
    for (int64_t i = 0; i < amount; ++i) {
      void* block = std::malloc(16 + 16 * (i % 32));
      asm volatile("" : : "r"(block) : "memory");  // Keeps the allocation.
      Spin(100);
      std::free(block);
    }
  }
}

Sample Batch::Measure(absl::FunctionRef<void()> run) const {
  if (kind != kEmpty) {
    const Meter meter;
    run();
    return meter.Finish(tasks);
  }
  // Enough batches between readings of the clock to hide their cost.
  const int rounds = tasks < 100 ? 100 : 1;
  return Repeat([&] {
    for (int i = 0; i < rounds; ++i) run();
    return int64_t{rounds} * tasks;
  });
}

std::vector<std::string> Batch::GoArguments() const {
  return {"batch", std::to_string(tasks), std::to_string(kind),
          std::to_string(amount)};
}

absl::StatusOr<Sample> MeasureSkynet(int64_t leaves,
                                     absl::FunctionRef<int64_t()> run) {
  const Meter meter;
  const int64_t sum = run();
  Sample sample = meter.Finish(1);
  if (sum != leaves * (leaves - 1) / 2) return absl::InternalError("wrong sum");
  return sample;
}

void Loop::Iterate(size_t i) {
  Spin(uneven ? spins * 2 * static_cast<int64_t>(i) / std::ssize(output)
              : spins);
  output[i] = i;
}

absl::StatusOr<Sample> Loop::Measure(absl::FunctionRef<void()> run) const {
  Sample sample = Repeat([&] {
    run();
    return 1;
  });
  for (size_t i = 0; i < output.size(); ++i) {
    if (output[i] != i) return absl::InternalError("an iteration was left out");
  }
  return sample;
}

}  // namespace baton::bench
