#include "baton/adapters/asio.h"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/local/connect_pair.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <chrono>
#include <latch>
#include <memory>

#include "baton/fiber.h"
#include "baton/notification.h"
#include "baton/select.h"
#include "gtest/gtest.h"
#include "tests/support/runtime.h"

namespace baton {
namespace {

namespace asio = boost::asio;

using Asio = test::RuntimeTest;

TEST_F(Asio, AStrandTakesThePlaceOfALock) {
  baton::AsioPool pool;  // was asio::thread_pool pool(threads);
  auto strand = asio::make_strand(pool);
  int sum = 0;
  for (int i = 1; i <= 1000; ++i) {
    asio::post(pool, [&, i] { asio::post(strand, [&, i] { sum += i; }); });
  }
  pool.join();
  EXPECT_EQ(sum, 500'500);
}

TEST_F(Asio, HandlersMayAllBlock) {
  AsioPool pool;
  std::latch all(50);
  for (int i = 0; i < 50; ++i) asio::post(pool, [&] { all.arrive_and_wait(); });
  pool.join();
  EXPECT_TRUE(all.try_wait());
}

TEST_F(Asio, JoinWaitsForTimersAndSockets) {
  AsioPool pool;
  asio::local::stream_protocol::socket near(pool);
  asio::local::stream_protocol::socket far(pool);
  asio::local::connect_pair(near, far);
  asio::steady_timer timer(pool, std::chrono::milliseconds(5));
  char got = 0;
  size_t size = 0;
  far.async_read_some(asio::buffer(&got, 1), [&](auto, size_t n) { size = n; });
  timer.async_wait([&](auto) { near.write_some(asio::buffer("x", 1)); });
  pool.join();
  EXPECT_EQ(size, 1U);
  EXPECT_EQ(got, 'x');
}

TEST_F(Asio, JoinWaitsForAWorkGuardEvenIfCancelled) {
  AsioPool pool;
  auto guard = asio::make_work_guard(pool.get_executor());
  Fiber<> joiner = Spawn([&] { pool.join(); });
  joiner.Cancel();
  EXPECT_FALSE(Select({joiner.OnDone()}, absl::Milliseconds(5)).ok());
  guard.reset();
  joiner.Join();
}

TEST_F(Asio, StopDestroysWhatHasNotStarted) {
  const auto runs = std::make_shared<int>(0);
  {
    AsioPool pool({.max_concurrency = 1});
    Notification queued;
    asio::post(pool, [&] {
      queued.Wait().IgnoreError();
      pool.stop();
    });
    asio::post(pool, [runs] { ++*runs; });
    auto timer =
        std::make_shared<asio::steady_timer>(pool, std::chrono::hours(1));
    timer->async_wait([timer, runs](auto) { ++*runs; });
    queued.Notify();
    pool.join();
  }
  EXPECT_EQ(*runs, 0);
  EXPECT_EQ(runs.use_count(), 1);
}

TEST_F(Asio, RefusesOptionsThatWouldLoseHandlers) {
  EXPECT_THROW(AsioPool({.max_queued = 1}), std::invalid_argument);
  EXPECT_THROW(AsioPool({.queue_target = absl::Seconds(1)}),
               std::invalid_argument);
}

}  // namespace
}  // namespace baton
