#include "tools/bench/suites/fibers.h"

#include <algorithm>
#include <deque>
#include <stdexcept>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "tools/bench/harness/measure.h"

namespace baton::bench {
namespace {

int64_t FiberSum(int64_t first, int64_t leaves) {
  if (leaves == 1) return first;
  const int64_t share = leaves / kSkynetFanOut;
  absl::InlinedVector<Fiber<int64_t>, kSkynetFanOut> children;
  for (int i = 0; i < kSkynetFanOut; ++i) {
    children.push_back(
        Spawn([=] { return FiberSum(first + i * share, share); }));
  }
  int64_t sum = 0;
  for (Fiber<int64_t>& child : children) sum += child.Join();
  return sum;
}

// Scatters the deadlines, so that timers are not added in order.
Deadline DeadlineOf(int member, bool timers) {
  if (!timers) return {};
  return absl::Minutes(1) + absl::Milliseconds(member * 7919 % 60'000);
}

}  // namespace

void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

Row::Run OnMainThread(Row::Run run, const Options& options) {
  return [run = std::move(run), options] {
    Must(Init(options));
    return run();
  };
}

Row::Run InFiber(Row::Run run, const Options& options) {
  return OnMainThread([run = std::move(run)] { return Spawn(run).Join(); },
                      options);
}

Sample SpawnBatch(const Batch& batch) {
  std::vector<Fiber<void>> fibers;
  fibers.reserve(batch.tasks);
  return batch.Measure([&] {
    for (int i = 0; i < batch.tasks; ++i) {
      fibers.push_back(Spawn([&batch] { batch.RunTask(); }));
    }
    for (Fiber<void>& fiber : fibers) fiber.Join();
    fibers.clear();
  });
}

Sample ScopeBatch(const Batch& batch) {
  return batch.Measure([&] {
    Scope scope;
    for (int i = 0; i < batch.tasks; ++i) {
      scope.Spawn([&batch] { batch.RunTask(); });
    }
    Must(scope.Join());
  });
}

Sample MeasureFiberTeam(int size, double operations,
                        absl::FunctionRef<void(int)> body) {
  WaitGroup starting;
  starting.Add(size);
  Notification gate;
  Scope team;
  for (int i = 0; i < size; ++i) {
    team.Spawn([&, i] {
      starting.Done();
      Must(gate.Wait());
      body(i);
    });
  }
  Must(starting.Wait());
  const Meter meter;
  gate.Notify();
  Must(team.Join());
  return meter.Finish(operations);
}

absl::StatusOr<Sample> FiberSkynet(int64_t leaves) {
  return MeasureSkynet(leaves, [&] { return FiberSum(0, leaves); });
}

Sample ChannelRing(int size, bool timers) {
  std::deque<Channel<int>> channels;
  for (int i = 0; i < size; ++i) channels.emplace_back(0);
  WaitGroup starting;
  starting.Add(size - 1);
  Scope ring;
  for (int i = 1; i < size; ++i) {
    ring.Spawn([&, i] {
      Channel<int>& from = channels[i];
      Channel<int>& to = channels[(i + 1) % size];
      starting.Done();
      while (from.Receive(DeadlineOf(i, timers)).ok() && to.Send(i).ok()) {
      }
    });
  }
  Must(starting.Wait());
  const int laps = std::max(1, 20 / size);
  return Repeat([&] {
    for (int lap = 0; lap < laps; ++lap) {
      Must(channels[1].Send(lap));
      Must(channels[0].Receive().status());
    }
    return laps * size;
  });
}

void StartWaitingFibers(int count) {
  static auto* const never = new Notification;
  WaitGroup starting;
  starting.Add(count);
  for (int i = 0; i < count; ++i) {
    Spawn([&starting] {
      starting.Done();
      Must(never->Wait());
    }).Detach();
  }
  Must(starting.Wait());
}

}  // namespace baton::bench
