// Work that several of the scheduler's tests share.

#ifndef BATON_TESTS_SCHED_WORKLOADS_H_
#define BATON_TESTS_SCHED_WORKLOADS_H_

#include <sys/types.h>

#include <atomic>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "baton/fiber.h"

namespace baton::test {

// Spawns `body(0)` to `body(count - 1)`, waits, and expects that each ran once.
void RunEachOnce(int count, absl::FunctionRef<void(int)> body);

// The same with fibers that spawn, yield, sleep and block.
void RunMixedWork(int count);

// Forks and joins a tree, and returns the number of its leaves.
int CountLeaves(int depth, int fanout = 2);

// An error is a reason to skip.
absl::Status NeedTwoCpus();

// Runs work until fibers have been seen pinned to each of two CPUs.
void AwaitPinsOn(int first, int second);

// A fiber that computes, with no call of any kind, from the constructor's
// return to the destructor.
class Hog {
 public:
  Hog();
  ~Hog() { stop_ = true; }

  pid_t thread() const { return thread_; }

 private:
  std::atomic<pid_t> thread_ = 0;
  std::atomic<bool> stop_ = false;
  Fiber<> fiber_;
};

// A plain thread that calls `step` over and over.
class Repeater {
 public:
  explicit Repeater(absl::AnyInvocable<void()> step);
  ~Repeater();

 private:
  std::atomic<bool> stop_ = false;
  std::thread thread_;
};

// A busy process on each of the caller's CPUs. Create it before any thread.
class BusyNeighbours {
 public:
  BusyNeighbours();
  ~BusyNeighbours();
  BusyNeighbours(const BusyNeighbours&) = delete;
  BusyNeighbours& operator=(const BusyNeighbours&) = delete;

 private:
  std::vector<pid_t> processes_;
};

// The most callers that were ever between Enter and Leave at once.
class Peak {
 public:
  void Enter();
  void Leave() { --now_; }
  int value() const { return peak_; }

 private:
  std::atomic<int> now_ = 0;
  std::atomic<int> peak_ = 0;
};

}  // namespace baton::test

#endif  // BATON_TESTS_SCHED_WORKLOADS_H_
