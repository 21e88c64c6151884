// Workers take chunks from the front of the range with one CAS each. A worker's
// chunks start at one iteration and grow until they last long enough to hide
// that cost, so a loop of cheap iterations and a loop of dear ones both balance
// without a grain size. Chunks shrink again towards the end, so that the
// workers finish together.

#include "baton/parallel_for.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <new>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "baton/cancel.h"
#include "baton/internal/wait.h"
#include "baton/preempt.h"
#include "baton/scope.h"
#include "runtime/task/group.h"
#include "runtime/task/task.h"

namespace baton::internal {

struct ScopeAccess {
  // Runs `fn` on the caller as if it were one of the scope's fibers.
  template <class F>
  static void RunHere(Scope& scope, F fn) {
    const absl::Cleanup restore = [outer = ExchangeCurrentNode(scope.group_)] {
      ExchangeCurrentNode(outer);
    };
    try {
      if (absl::Status status = fn(); !status.ok()) {
        scope.Fail(std::move(status), nullptr);
      }
    } catch (...) {
      scope.FailWithCurrentException();
    }
  }
};

namespace {

constexpr auto kChunkTime = std::chrono::microseconds(20);

class ParallelLoop {
 public:
  ParallelLoop(size_t begin, size_t end, ChunkFunction chunk)
      : end_(end),
        workers_(std::min<size_t>(SlotCount(), end - begin)),
        chunk_(chunk),
        next_(begin) {}

  absl::Status Run() {
    ScopeAccess::RunHere(scope_, [this] { return Work(0); });
    return scope_.Join();
  }

 private:
  absl::Status Work(size_t worker) {
    Recruit(2 * worker + 1);
    Recruit(2 * worker + 2);
    size_t size = 1;
    auto started = std::chrono::steady_clock::now();
    while (Interruption() == 0) {
      const auto [from, to] = Take(size);
      if (from == to) break;
      if (absl::Status status = chunk_(from, to); !status.ok()) return status;
      Checkpoint();
      const auto now = std::chrono::steady_clock::now();
      const auto took = now - std::exchange(started, now);
      size = to - from;
      if (took < kChunkTime) size *= 2;
      if (took > 4 * kChunkTime) size = (size + 1) / 2;
    }
    return absl::OkStatus();
  }

  // Workers start each other as a binary tree, and only while work is left.
  void Recruit(size_t worker) {
    if (worker >= workers_ || next_.load(std::memory_order_relaxed) == end_)
      return;
    try {
      scope_.Spawn([this, worker] { return Work(worker); });
    } catch (const std::bad_alloc&) {
      // The others do its share.
    }
  }

  // At most `size` iterations; none if none is left.
  std::pair<size_t, size_t> Take(size_t size) {
    size_t from = next_.load(std::memory_order_relaxed);
    while (from != end_) {
      const size_t share = std::max<size_t>((end_ - from) / (2 * workers_), 1);
      const size_t to = from + std::min(size, share);
      if (next_.compare_exchange_weak(from, to, std::memory_order_relaxed)) {
        return {from, to};
      }
    }
    return {end_, end_};
  }

  const size_t end_;
  const size_t workers_;
  const ChunkFunction chunk_;
  std::atomic<size_t> next_;
  Scope scope_;
};

}  // namespace

absl::Status RunInChunks(size_t begin, size_t end, ChunkFunction chunk) {
  if (begin >= end) return CancelStatus();
  return ParallelLoop(begin, end, chunk).Run();
}

}  // namespace baton::internal
