#include <array>
#include <boost/fiber/algo/algorithm.hpp>
#include <boost/fiber/fiber.hpp>
#include <boost/fiber/operations.hpp>
#include <boost/fiber/pooled_fixedsize_stack.hpp>
#include <boost/fiber/unbuffered_channel.hpp>
#include <chrono>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "tools/bench/peers/libraries.h"

namespace baton::bench {
namespace {

namespace fibers = boost::fibers;

// Runs the new fiber at once, which keeps few stacks in use and is faster here
// than queueing it.
template <class Function>
fibers::fiber Dispatch(Function function) {
  static fibers::pooled_fixedsize_stack stacks;
  return {fibers::launch::dispatch, std::allocator_arg, stacks,
          std::move(function)};
}

// Runs the fiber that became ready last. The default, first in first out, would
// unfold a tree breadth first, on gigabytes of stacks.
class DepthFirst : public fibers::algo::algorithm {
 public:
  void awakened(fibers::context* fiber) noexcept override {
    if (fiber->is_context(fibers::type::dispatcher_context)) {
      dispatcher_ = fiber;
    } else {
      ready_.push_back(fiber);
    }
  }

  // The dispatcher frees the stacks of ended fibers, so it needs some turns.
  fibers::context* pick_next() noexcept override {
    if (ready_.empty() || (++turns_ % 32 == 0 && dispatcher_ != nullptr)) {
      return std::exchange(dispatcher_, nullptr);
    }
    fibers::context* next = ready_.back();
    ready_.pop_back();
    return next;
  }

  bool has_ready_fibers() const noexcept override { return !ready_.empty(); }
  void suspend_until(
      const std::chrono::steady_clock::time_point& /*time*/) noexcept override {
  }
  void notify() noexcept override {}

 private:
  std::vector<fibers::context*> ready_;
  fibers::context* dispatcher_ = nullptr;
  unsigned turns_ = 0;
};

int64_t BoostFiberSum(int64_t first, int64_t leaves) {
  if (leaves == 1) return first;
  const int64_t share = leaves / kSkynetFanOut;
  std::array<int64_t, kSkynetFanOut> sums{};
  std::array<fibers::fiber, kSkynetFanOut> children;
  for (int i = 0; i < kSkynetFanOut; ++i) {
    children[i] = Dispatch(
        [=, &sums] { sums[i] = BoostFiberSum(first + i * share, share); });
  }
  for (fibers::fiber& child : children) child.join();
  return std::accumulate(sums.begin(), sums.end(), int64_t{0});
}

}  // namespace

absl::StatusOr<Sample> BoostFiberBatch(const Batch& batch) {
  std::vector<fibers::fiber> started(batch.tasks);
  return batch.Measure([&] {
    for (fibers::fiber& fiber : started) {
      fiber = Dispatch([&batch] { batch.RunTask(); });
    }
    for (fibers::fiber& fiber : started) fiber.join();
  });
}

absl::StatusOr<Sample> BoostFiberSkynet(int64_t leaves) {
  fibers::use_scheduling_algorithm<DepthFirst>();
  return MeasureSkynet(leaves, [&] { return BoostFiberSum(0, leaves); });
}

absl::StatusOr<Sample> BoostFiberRing(int size) {
  std::vector<fibers::unbuffered_channel<int>> channels(size);
  std::vector<fibers::fiber> ring;
  for (int i = 1; i < size; ++i) {
    ring.push_back(Dispatch([&, i] {
      for (const int token : channels[i]) channels[(i + 1) % size].push(token);
    }));
  }
  Sample sample = Repeat([&] {
    constexpr int kLaps = 100;
    for (int lap = 0; lap < kLaps; ++lap) {
      channels[1].push(lap);
      channels[0].value_pop();
    }
    return kLaps * size;
  });
  for (auto& channel : channels) channel.close();
  for (fibers::fiber& fiber : ring) fiber.join();
  return sample;
}

}  // namespace baton::bench
