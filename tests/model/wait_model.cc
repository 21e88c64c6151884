// The wait primitive, through the real Channel, Wait, Cancel and timer heap: a
// wait ends once, for one reason, and the parties that lose consume nothing.
// The scheduler alone is left out. A parked fiber simply sleeps on its permit.

#include "tests/model/kernel.h"
// The code under test.
#include <optional>

#include "baton/channel.h"
#include "runtime/entry/scheduler.h"
#include "runtime/wait/node.h"

namespace baton::model {
namespace {

using internal::DeadlineAccess;

// The real clock never gets there, but a simulated timer may at any point.
constexpr Deadline kSomeDeadline = DeadlineAccess::At(internal::kNever - 1);

// Moving a value is an access that must not race.
struct Message {
  explicit Message(Plain* plain) : text(plain) {}
  Message(Message&& other) noexcept : text(std::exchange(other.text, nullptr)) {
    MODEL_CHECK(text->Get() == 1);
  }
  Plain* text;
};

struct WaitModel {
  WaitModel() {
    instance = this;
    KeepPerThread(&internal::this_worker);
    KeepPerThread(&internal::current_node);
  }

  void BeThread() {
    internal::this_worker = nullptr;
    internal::current_node = nullptr;
  }
  void BeFiber() {
    internal::this_worker = &worker;
    internal::current_node = &node;
  }

  // Offers a message to a receiver that is waiting already.
  void Offer(int index) {
    BeThread();
    texts[index].Set(1);
    Message message(&texts[index]);
    const int result =
        internal::Wait({{channels[index]->OnSend(&message, nullptr)}},
                       {.deadline = DeadlineAccess::At(0)});
    delivered[index] = result == 0;
    MODEL_CHECK(delivered[index] == (message.text == nullptr));
  }

  // Waits on the first `count` channels.
  void Receive(size_t count, Deadline deadline) {
    std::optional<Message> in[2];
    const Case cases[] = {channels[0]->OnReceive(&in[0]),
                          channels[1]->OnReceive(&in[1])};
    outcome = internal::Wait({cases, count}, {.deadline = deadline});
    for (int i = 0; i < 2; ++i) {
      if (in[i].has_value()) in[i]->text->Set(2);
      MODEL_CHECK(!in[i].has_value() || outcome == i);
    }
  }

  void Finish() {
    for (int i = 0; i < 2; ++i) {
      MODEL_CHECK(delivered[i] == (texts[i].Get() == 2));
    }
    MODEL_CHECK(unparks == parks && node.watchers.empty());
    MODEL_CHECK(timers.earliest() == internal::kNever);
  }

  static inline WaitModel* instance;
  std::optional<Channel<Message>> channels[2] = {
      std::optional<Channel<Message>>(0), std::optional<Channel<Message>>(0)};
  Plain texts[2];
  bool delivered[2] = {};
  int outcome = 0;

  internal::Worker worker;
  internal::Node node;
  internal::TimerHeap timers;
  kernel::Permit timer_started;
  int parks = 0;
  int unparks = 0;
};

// Two senders and a timeout compete for one plain thread's Select.
struct SelectCommitsOneCase : WaitModel {
  static constexpr int kThreads = 3;
  static constexpr int kPreemptions = 2;

  void Run(int thread) {
    if (thread < 2) return Offer(thread);
    BeThread();
    Receive(2, kSomeDeadline);
    MODEL_CHECK(outcome >= internal::kWaitTimedOut);
  }
};
MODEL(Waiter, SelectCommitsOneCase);

struct CancelRacesWithSend : WaitModel {
  static constexpr int kThreads = 3;
  static constexpr int kPreemptions = 3;

  void Run(int thread) {
    if (thread == 0) return Offer(0);
    if (thread == 1) {
      BeThread();
      return internal::Cancel(&node);
    }
    BeFiber();
    Receive(1, {});
    MODEL_CHECK(outcome == 0 || outcome == internal::kWaitCancelled);
  }
};
MODEL(Waiter, CancelRacesWithSend);

struct TimerRacesWithSend : WaitModel {
  static constexpr int kThreads = 3;
  static constexpr int kPreemptions = 3;

  void Run(int thread) {
    if (thread == 0) return Offer(0);
    if (thread == 1) {
      BeThread();
      timer_started.Wait();
      return timers.FireDue(DeadlineAccess::Nanos(kSomeDeadline));
    }
    BeFiber();
    internal::current_node = nullptr;
    Receive(1, kSomeDeadline);
    MODEL_CHECK(outcome == 0 || outcome == internal::kWaitTimedOut);
  }
};
MODEL(Waiter, TimerRacesWithSend);

// The receiver destroys the channel while Close may still be running.
struct SourceDiesWithItsLastWait : WaitModel {
  static constexpr int kThreads = 2;
  static constexpr int kPreemptions = 6;

  void Run(int thread) {
    BeThread();
    if (thread == 0) return channels[0]->Close();
    Receive(1, kSomeDeadline);
    if (outcome != 0) Receive(1, {});
    MODEL_CHECK(outcome == 0);
    channels[0].reset();
  }
};
MODEL(Waiter, SourceDiesWithItsLastWait);

}  // namespace
}  // namespace baton::model

namespace baton::internal {

void Park(Worker& self, WaitReason, Timer* timer, Job*) {
  model::WaitModel& state = *model::WaitModel::instance;
  ++state.parks;
  if (timer != nullptr) {
    state.timers.Add(timer);
    state.timer_started.Resume();
  }
  self.permit.Wait();
}

void Unpark(Worker& worker) {
  MODEL_CHECK(++model::WaitModel::instance->unparks == 1);
  worker.permit.Resume();
}

const ::std::atomic<bool> kNoAttention = false;
BATON_THREAD_LOCAL PreemptionState preemption_state = {0, &kNoAttention};

void Job::Unref() { MODEL_CHECK(refs.fetch_sub(1) > 1); }
void RuntimeUse::Begin() {}
bool PollsForIo() { return false; }
void SpinFor(const kernel::Permit&, int64_t) {}
void CheckNotForked() {}
void Attend() noexcept {}

}  // namespace baton::internal
