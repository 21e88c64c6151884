#include "baton/channel.h"

#include <cstdint>
#include <deque>
#include <memory>
#include <new>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include "baton/notification.h"
#include "baton/select.h"
#include "tests/sync/sync_test.h"

namespace baton::test {
namespace {

using ChannelTest = InOrderTest;
using SelectTest = InOrderTest;
using Box = std::unique_ptr<int>;

static_assert(std::ranges::input_range<Channel<Box>>);

// Returns the error, having checked that the value is still the sender's.
absl::Status RefusedSend(Channel<Box>& channel, Deadline deadline = {}) {
  Box box = std::make_unique<int>(7);
  absl::Status status = channel.Send(std::move(box), deadline);
  EXPECT_NE(box, nullptr);  // NOLINT(bugprone-use-after-move)
  return status;
}

TEST_F(ChannelTest, BuffersUpToItsCapacityAndKeepsOrderAcrossTheWrap) {
  Channel<int> channel(3);
  for (int i = 0; i < 3; ++i) EXPECT_OK(channel.Send(i, kPoll));
  for (int i = 3; i < 10; ++i) {
    EXPECT_TRUE(absl::IsDeadlineExceeded(channel.Send(i, kPoll)));
    EXPECT_EQ(channel.Receive(kPoll).value(), i - 3);
    EXPECT_OK(channel.Send(i, kPoll));
  }
}

TEST_F(ChannelTest, ServesWaitingSendersInOrder) {
  for (const size_t capacity : {0, 2}) {
    InFiber([&] {
      Channel<int> channel(capacity);
      std::vector<Fiber<>> senders;
      for (int i = 0; i < 5; ++i) {
        senders.push_back(
            SpawnUntilItWaits([&, i] { EXPECT_OK(channel.Send(i)); }));
      }
      for (int i = 0; i < 5; ++i) EXPECT_EQ(channel.Receive(kPoll).value(), i);
    });
  }
}

TEST_F(ChannelTest, ServesWaitingReceiversInOrder) {
  InFiber([] {
    Channel<int> channel(0);
    std::vector<Fiber<int>> receivers;
    for (int i = 0; i < 5; ++i) {
      receivers.push_back(
          SpawnUntilItWaits([&] { return channel.Receive().value(); }));
    }
    for (int i = 0; i < 5; ++i) EXPECT_OK(channel.Send(i, kPoll));
    for (int i = 0; i < 5; ++i) EXPECT_EQ(receivers[i].Join(), i);
  });
}

TEST_F(ChannelTest, DrainsAfterClose) {
  Channel<Box> channel(2);
  EXPECT_OK(channel.Send(std::make_unique<int>(1)));
  channel.Close();
  channel.Close();
  EXPECT_TRUE(absl::IsFailedPrecondition(RefusedSend(channel)));
  EXPECT_EQ(*channel.Receive().value(), 1);
  EXPECT_TRUE(absl::IsOutOfRange(channel.Receive().status()));
}

TEST_F(ChannelTest, CloseEndsWaits) {
  InFiber([] {
    Channel<Box> full(0);
    Channel<Box> empty(1);
    auto sender = SpawnUntilItWaits([&] { return RefusedSend(full); });
    auto receiver = SpawnUntilItWaits([&] { return empty.Receive().status(); });
    full.Close();
    empty.Close();
    EXPECT_TRUE(absl::IsFailedPrecondition(sender.Join()));
    EXPECT_TRUE(absl::IsOutOfRange(receiver.Join()));
  });
}

TEST_F(ChannelTest, AnInterruptedSendLeavesNothingBehind) {
  InFiber([] {
    Channel<Box> channel(0);
    EXPECT_TRUE(
        absl::IsDeadlineExceeded(RefusedSend(channel, absl::Milliseconds(1))));
    auto sender = SpawnUntilItWaits([&] { return RefusedSend(channel); });
    sender.Cancel();
    EXPECT_TRUE(absl::IsDeadlineExceeded(channel.Receive(kPoll).status()));
    EXPECT_TRUE(absl::IsCancelled(sender.Join()));
  });
}

TEST_F(ChannelTest, CancellationBeatsReadiness) {
  Channel<Box> channel(2);
  EXPECT_OK(channel.Send(std::make_unique<int>(1)));
  InCancelledFiber([&] {
    EXPECT_TRUE(absl::IsCancelled(RefusedSend(channel)));
    EXPECT_TRUE(absl::IsCancelled(channel.Receive().status()));
    EXPECT_TRUE(channel.begin() == channel.end());
  });
  EXPECT_EQ(*channel.Receive(kPoll).value(), 1);
}

TEST_F(ChannelTest, LeavingARangeForTakesNoFurtherValue) {
  Channel<std::string> channel(3);
  for (const char* text : {"a", "b", "c"}) EXPECT_OK(channel.Send(text));
  channel.Close();
  for (const std::string& text : channel) {
    if (text == "a") break;
  }
  std::string rest;
  for (const std::string& text : channel) rest += text;
  EXPECT_EQ(rest, "bc");
}

TEST_F(ChannelTest, DestroysWhatIsStillBuffered) {
  const auto shared = std::make_shared<int>();
  {
    Channel<std::shared_ptr<int>> channel(4);
    EXPECT_OK(channel.Send(shared));
    EXPECT_OK(channel.Send(shared));
    EXPECT_EQ(shared.use_count(), 3);
  }
  EXPECT_EQ(shared.use_count(), 1);
}

TEST_F(ChannelTest, RefusesAnAbsurdCapacity) {
  EXPECT_THROW(Channel<int>{SIZE_MAX}, std::bad_alloc);
}

TEST_F(ChannelTest, ItsSizeCountsOnlyWhatIsBuffered) {
  InFiber([] {
    Channel<int> channel(2);
    const Channel<int>& gauge = channel;
    EXPECT_EQ(gauge.size(), 0U);
    const Fiber<> sender = SpawnUntilItWaits([&] {
      for (int i = 0; i < 3; ++i) EXPECT_OK(channel.Send(i));
    });
    EXPECT_EQ(gauge.size(), 2U);
    EXPECT_OK(channel.Receive().status());
    EXPECT_EQ(gauge.size(), 2U);
    channel.Close();
    EXPECT_OK(channel.Receive().status());
    EXPECT_EQ(gauge.size(), 1U);
    EXPECT_EQ(gauge.capacity(), 2U);
    EXPECT_EQ(Channel<int>(0).capacity(), 0U);
  });
}

TEST_F(SelectTest, FairSelectFavoursNoReadyCase) {
  Notification ready;
  ready.Notify();
  const Notification never;
  int wins[5] = {};
  for (int i = 0; i < 3000; ++i) {
    ++wins[FairSelect({never.OnNotified(), Case{}, ready.OnNotified(),
                       ready.OnNotified(), OnDeadline(kPoll)})
               .value()];
  }
  EXPECT_EQ(wins[0] + wins[1], 0);
  // Nearly ten standard deviations.
  for (int i = 2; i < 5; ++i) EXPECT_NEAR(wins[i], 1000, 250);
}

TEST_F(SelectTest, FairSelectWaitsAndFailsAsSelectDoes) {
  InFiber([] {
    Channel<int> channel(0);
    std::optional<int> got;
    std::vector<Case> cases(20);
    cases[13] = channel.OnReceive(&got);
    EXPECT_TRUE(absl::IsDeadlineExceeded(FairSelect(cases, kPoll).status()));
    EXPECT_TRUE(absl::IsDeadlineExceeded(FairSelect({}, kPoll).status()));
    EXPECT_TRUE(absl::IsCancelled(
        InCancelledFiber([&] { return FairSelect(cases).status(); })));
    auto waiter = SpawnUntilItWaits([&] { return FairSelect(cases).value(); });
    EXPECT_OK(channel.Send(1, kPoll));
    EXPECT_EQ(waiter.Join(), 13U);
    EXPECT_EQ(got, 1);
  });
}

TEST_F(SelectTest, OnDeadlineIsACaseLikeAnyOther) {
  const auto check = [] {
    Notification ready;
    ready.Notify();
    EXPECT_EQ(Select({OnDeadline(kPoll), ready.OnNotified()}).value(), 0U);
    EXPECT_EQ(Select({ready.OnNotified(), OnDeadline(kPoll)}).value(), 0U);
    EXPECT_EQ(Select({OnDeadline(kAges), ready.OnNotified()}).value(), 1U);

    Channel<int> idle(0);
    std::optional<int> got;
    const Deadline soon = absl::Milliseconds(2);
    EXPECT_EQ(Select({idle.OnReceive(&got), OnDeadline({}), OnDeadline(kAges),
                      OnDeadline(soon), OnDeadline(soon)},
                     soon)
                  .value(),
              3U);
    EXPECT_EQ(soon.Remaining(), absl::ZeroDuration());
    EXPECT_TRUE(absl::IsDeadlineExceeded(idle.Send(1, kPoll)));
    EXPECT_TRUE(absl::IsDeadlineExceeded(
        Select({OnDeadline(kAges)}, absl::Milliseconds(1)).status()));
  };
  check();
  InFiber(check);
  const auto wait = [] { return Select({OnDeadline(kAges)}).status(); };
  EXPECT_TRUE(absl::IsCancelled(InCancelledFiber(wait)));
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      Spawn({.deadline = absl::Milliseconds(1)}, wait).Join()));
}

TEST_F(SelectTest, CommitsOnlyTheLowestReadyCase) {
  Channel<int> empty(1);
  Channel<int> first(1);
  Channel<int> second(1);
  EXPECT_OK(first.Send(1));
  EXPECT_OK(second.Send(2));
  std::optional<int> untouched = -1;
  std::optional<int> got;
  EXPECT_EQ(Select({Case{}, empty.OnReceive(&untouched), first.OnReceive(&got),
                    second.OnReceive(&untouched)})
                .value(),
            2U);
  EXPECT_EQ(got, 1);
  EXPECT_EQ(untouched, -1);
  EXPECT_EQ(second.Receive(kPoll).value(), 2);
}

TEST_F(SelectTest, AClosedChannelIsReady) {
  Channel<Box> channel(0);
  channel.Close();
  std::optional<Box> got = std::make_unique<int>(1);
  EXPECT_EQ(Select({channel.OnReceive(&got)}).value(), 0U);
  EXPECT_FALSE(got.has_value());
  Box box = std::make_unique<int>(2);
  bool sent = true;
  EXPECT_EQ(Select({channel.OnSend(&box, &sent)}).value(), 0U);
  EXPECT_FALSE(sent);
  EXPECT_NE(box, nullptr);
}

TEST_F(SelectTest, DoesNotMeetItself) {
  Channel<int> channel(0);
  int value = 1;
  std::optional<int> got;
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      Select({channel.OnSend(&value, nullptr), channel.OnReceive(&got)},
             absl::Milliseconds(1))
          .status()));
}

TEST_F(SelectTest, WithNoCaseOnlyTheDeadlineOrCancellationEndsIt) {
  EXPECT_TRUE(
      absl::IsDeadlineExceeded(Select({}, absl::Milliseconds(1)).status()));
  InFiber([] {
    auto waiter = SpawnUntilItWaits([] { return Select({Case{}}).status(); });
    waiter.Cancel();
    EXPECT_TRUE(absl::IsCancelled(waiter.Join()));
  });
}

TEST_F(SelectTest, WakesForAJoinOrANotification) {
  InFiber([] {
    Notification finish;
    Notification other;
    Fiber<> child = Spawn([&] { EXPECT_OK(finish.Wait()); });
    const auto select = [&] {
      return Select({child.OnDone(), other.OnNotified()}).value();
    };
    auto waiter = SpawnUntilItWaits(select);
    other.Notify();
    EXPECT_EQ(waiter.Join(), 1U);
    finish.Notify();
    EXPECT_EQ(Select({child.OnDone()}).value(), 0U);
    EXPECT_EQ(select(), 0U);
  });
}

TEST_F(SelectTest, OnAFiberAndItsChildMissesNeither) {
  for (int i = 0; i < 500; ++i) {
    Channel<Fiber<>> handles(1);
    Fiber<> parent = Spawn([&] {
      EXPECT_OK(handles.Send(Spawn([] { Spawn([] {}).Join(); })));
      Spawn([] { Yield(); }).Join();
    });
    Fiber<> child = handles.Receive().value();
    const size_t first = Select({parent.OnDone(), child.OnDone()}).value();
    EXPECT_EQ(Select({first == 0 ? Case() : parent.OnDone(),
                      first == 1 ? Case() : child.OnDone()})
                  .value(),
              1 - first);
  }
}

TEST_F(SelectTest, TheLosersOfManyCasesConsumeNothing) {
  InFiber([] {
    std::deque<Channel<int>> channels;
    std::vector<Case> cases;
    std::optional<int> got;
    for (int i = 0; i < 200; ++i) {
      cases.push_back(channels.emplace_back(0).OnReceive(&got));
    }
    auto waiter = SpawnUntilItWaits([&] { return Select(cases).value(); });
    EXPECT_OK(channels[150].Send(1, kPoll));
    EXPECT_TRUE(absl::IsDeadlineExceeded(channels[3].Send(2, kPoll)));
    EXPECT_EQ(waiter.Join(), 150U);
    EXPECT_EQ(got, 1);
  });
}

}  // namespace
}  // namespace baton::test
