#include "baton/select.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <random>
#include <span>

#include "absl/container/fixed_array.h"
#include "absl/status/statusor.h"
#include "kernel_shim/clock.h"

namespace baton {

// A shuffle, since a rotation would favour a case that follows idle ones.
absl::StatusOr<size_t> FairSelect(std::span<const Case> cases,
                                  Deadline deadline) {
  constexpr size_t kInline = 8;
  thread_local std::minstd_rand random(kernel::Now());
  absl::FixedArray<size_t, kInline> order(cases.size());
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  absl::FixedArray<Case, kInline> shuffled(cases.size());
  for (size_t i = 0; i < cases.size(); ++i) shuffled[i] = cases[order[i]];

  absl::StatusOr<size_t> ready =
      Select({shuffled.data(), shuffled.size()}, deadline);
  if (ready.ok()) *ready = order[*ready];
  return ready;
}

}  // namespace baton
