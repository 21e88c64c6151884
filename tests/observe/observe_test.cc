#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <numeric>
#include <random>
#include <string>

#include "baton/cancel.h"
#include "baton/fiber.h"
#include "baton/notification.h"
#include "baton/preempt.h"
#include "baton/scope.h"
#include "baton/stats.h"
#include "gmock/gmock.h"
#include "runtime/observe/dump.h"
#include "runtime/observe/stats.h"
#include "tests/support/runtime.h"

namespace baton {
namespace {

using test::Await;
using test::InFiber;
using testing::ContainsRegex;
using testing::MatchesRegex;

ISOLATED_TEST(Stats, DoNotStartTheRuntime) {
  EXPECT_EQ(GetStats().slots, 0);
  EXPECT_EQ(GetStats().threads_created, 0);
  EXPECT_THAT(internal::DumpFibers(), MatchesRegex(" *TID[^\n]*\n"));
  test::Start({.slots = 3});
  EXPECT_EQ(GetStats().slots, 3);
  Await([] { return GetStats().idle_slots == 3; });
}

ISOLATED_TEST(Stats, CountFibersByState) {
  test::StartInOrder();
  InFiber([] {
    Notification go;
    std::atomic<bool> unblock = false;
    Scope scope;
    for (int i = 0; i < 3; ++i) scope.Spawn([&] { return go.Wait(); });
    scope.Spawn([&] {
      const BlockingRegion region;
      Await([&] { return unblock.load(); });
    });
    while (GetStats().waiting != 3 || GetStats().blocked != 1) Yield();

    for (int i = 0; i < 5; ++i) scope.Spawn([] {});
    go.Notify();
    const Stats stats = GetStats();
    unblock = true;
    EXPECT_EQ(stats.running, 1);
    EXPECT_EQ(stats.runnable, 3);
    EXPECT_EQ(stats.waiting, 0);
    EXPECT_EQ(stats.blocked, 1);
    EXPECT_EQ(stats.unstarted, 5);
    EXPECT_GE(stats.threads, 5);
  });
}

ISOLATED_TEST(Stats, TotalsOutliveShutdown) {
  test::StartInOrder();
  InFiber([] {
    Scope scope;
    for (int i = 0; i < 320; ++i) scope.Spawn([] {});
  });
  ASSERT_TRUE(Shutdown().ok());
  const Stats stats = GetStats();
  EXPECT_EQ(stats.slots + stats.threads, 0);
  EXPECT_EQ(stats.spawned, 321);
  EXPECT_EQ(stats.started, 321);
  EXPECT_EQ(stats.finished, 321);
  const auto& counts = stats.queue_wait.counts;
  const auto timed = std::accumulate(counts.begin(), counts.end(), uint64_t{0});
  EXPECT_GT(timed, 0);
  EXPECT_LT(timed, 320 / 4);
  test::Start();
}

ISOLATED_TEST(Dump, ShowsTheTree) {
  test::StartInOrder();
  const std::string dump =
      Spawn({.name = "top"}, [] {
        Fiber<bool> sleeper = Spawn(
            {.name = "a\nb"}, [] { return baton::SleepFor(test::kAges); });
        Fiber<> done = Spawn([] {});
        while (GetStats().waiting != 1 || GetStats().finished != 1) Yield();
        Scope scope;
        for (int i = 0; i < 4; ++i) scope.Spawn({.name = "queued"}, [] {});
        scope.Cancel();
        Spawn([] {}).Detach();
        return internal::DumpFibers();
      }).Join();

  EXPECT_THAT(
      dump, ContainsRegex(
                "\n +[0-9]+  running +[0-9.a-z]+  #[0-9]+ \"top\"\n"
                " +group +\\+ \\(cancelled\\)\n"
                " +unstarted +#[0-9]+ \"queued\" \\(cancelled\\) and 3 more\n"
                " +[0-9]+  waiting: sleep +[0-9.a-z]+    #[0-9]+ \"a\\\\nb\"\n"
                " +finished +#[0-9]+\n"
                " +unstarted +1 more\n$"));
}

ISOLATED_TEST(Dump, IsSafeWhileFibersComeAndGo) {
  test::Start({.slots = 4});
  Fiber<> churn = Spawn({.name = "churn"}, [] {
    while (!Cancelled()) {
      Scope scope;
      for (int i = 0; i < 20; ++i) scope.Spawn({.name = "brief"}, Yield);
    }
  });
  Await([] { return GetStats().finished > 0; });
  for (int i = 0; i < 100; ++i) {
    ASSERT_THAT(internal::DumpFibers(), testing::HasSubstr("\"churn\""));
    const Stats stats = GetStats();
    ASSERT_LE(stats.finished, stats.started);
    ASSERT_LE(stats.started, stats.spawned);
  }
}

// Another process may hold anything: wild pointers, cycles, absurd counts.
TEST(Dump, EndsWhateverTheMemoryHolds) {
  size_t entries = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937_64 random(seed);
    std::array<uint64_t, 64> words;
    for (uint64_t& word : words) {
      word = random() % 8 == 0
                 ? random()
                 : reinterpret_cast<uint64_t>(&words[random() % 16]);
    }
    internal::Layout layout = internal::baton_layout;
    layout.runtime_address = words.data();
    const auto anywhere = [&] {
      return internal::Field{static_cast<uint32_t>(random() % 32 * 8),
                             random() % 16 == 0 ? ~0U : 8};
    };
    layout.runtime.workers = anywhere();
    layout.runtime.slots_created = {.offset = ~0U, .size = 4};
    layout.services_address = words.data();
    const auto scatter = [&](auto& fields) {
      std::array<internal::Field, sizeof(fields) / sizeof(internal::Field)> all;
      for (internal::Field& field : all) field = anywhere();
      std::memcpy(static_cast<void*>(&fields), all.data(), sizeof(fields));
    };
    scatter(layout.worker);
    scatter(layout.node);
    scatter(layout.service);

    internal::ProcessMemory memory(getpid());
    const internal::Dump dump = ReadDump(layout, memory);
    EXPECT_LE(dump.entries.size(), 2 * words.size()) << "seed " << seed;
    EXPECT_LE(ReadStats(layout, memory).slots, 1024) << "seed " << seed;
    entries += dump.entries.size();
  }
  EXPECT_GT(entries, 0);
}

}  // namespace
}  // namespace baton
