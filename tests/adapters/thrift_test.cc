#include "baton/adapters/thrift.h"

#include <thrift/concurrency/FunctionRunner.h>
#include <thrift/server/TNonblockingServer.h>
#include <thrift/transport/TNonblockingServerSocket.h>

#include <atomic>
#include <deque>
#include <latch>
#include <memory>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "tests/adapters/thrift_service.h"
#include "tests/support/runtime.h"

namespace baton {
namespace {

namespace concurrency = apache::thrift::concurrency;
using apache::thrift::server::TNonblockingServer;
using concurrency::ThreadManager;

std::shared_ptr<concurrency::Runnable> Task(std::function<void()> run) {
  return concurrency::FunctionRunner::create(run);
}

// Runs each case on Thrift's own manager too, which shows what is right. Both
// have one worker, held by a task until Release, and room for three more.
class ThriftManager : public test::RuntimeTest,
                      public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    RuntimeTest::SetUp();
    manager_ = GetParam()
                   ? std::make_shared<ThriftThreadManager>(
                         ExecutorOptions{.max_concurrency = 1, .max_queued = 3})
                   : ThreadManager::newSimpleThreadManager(1, 3);
    manager_->threadFactory(std::make_shared<concurrency::ThreadFactory>());
    EXPECT_THROW(manager_->add(Note(0)), concurrency::IllegalStateException);
    manager_->start();
    manager_->add(Task([this] { test::Await([&] { return !held_; }); }));
    test::Await([&] { return manager_->pendingTaskCount() == 0; });
  }
  void TearDown() override {
    Release();
    manager_->stop();
    manager_.reset();
    RuntimeTest::TearDown();
  }

  std::shared_ptr<concurrency::Runnable> Note(int number) {
    return Task([this, number] { ran_.push_back(number); });
  }
  void Release() { held_ = false; }
  std::vector<int> Finish() {
    Release();
    test::Await([&] { return manager_->totalTaskCount() == 0; });
    return ran_;
  }

  std::shared_ptr<ThreadManager> manager_;
  std::atomic<bool> held_ = true;
  std::vector<int> ran_;
};

INSTANTIATE_TEST_SUITE_P(, ThriftManager, testing::Bool(), [](auto info) {
  return info.param ? "Baton" : "Thrift";
});

TEST_P(ThriftManager, BoundsItsQueue) {
  for (const int i : {1, 2, 3}) manager_->add(Note(i));
  EXPECT_EQ(manager_->pendingTaskCount(), manager_->pendingTaskCountMax());
  EXPECT_EQ(manager_->totalTaskCount(), 4U);
  EXPECT_EQ(manager_->idleWorkerCount(), 0U);
  EXPECT_THROW(manager_->add(Note(0), -1),
               concurrency::TooManyPendingTasksException);
  EXPECT_THROW(manager_->add(Note(0), 2), concurrency::TimedOutException);
  std::thread adder([&] { manager_->add(Note(4)); });
  Release();
  adder.join();
  EXPECT_EQ(Finish(), (std::vector{1, 2, 3, 4}));
}

TEST_P(ThriftManager, RemovesPendingTasks) {
  const std::vector tasks = {Note(0), Note(1), Note(2)};
  for (const auto& task : tasks) manager_->add(task);
  manager_->remove(tasks[1]);
  EXPECT_EQ(manager_->removeNextPending(), tasks[0]);
  EXPECT_EQ(Finish(), std::vector{2});
  EXPECT_EQ(manager_->removeNextPending(), nullptr);
}

TEST_P(ThriftManager, ExpiresTasks) {
  std::atomic<int> expired = 0;
  manager_->setExpireCallback([&](auto) { ++expired; });
  const auto add_and_expire = [&] {
    manager_->add(Note(0), 0, 1);
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
  };
  add_and_expire();
  manager_->add(Note(1));
  manager_->removeExpiredTasks();
  EXPECT_EQ(expired, 1);
  add_and_expire();
  EXPECT_EQ(Finish(), std::vector{1});
  test::Await(
      [&] { return expired == 2 && manager_->expiredTaskCount() == 2; });
}

TEST_P(ThriftManager, AddsAndRemovesWorkers) {
  manager_->add(Task([] { throw std::runtime_error("on purpose"); }));
  manager_->add(Task([&] { Release(); }));
  manager_->addWorker();
  EXPECT_EQ(manager_->workerCount(), 2U);
  test::Await([&] { return !held_; });
  EXPECT_THROW(manager_->removeWorker(3),
               concurrency::InvalidArgumentException);
  manager_->removeWorker(2);
  manager_->add(Note(1));
  EXPECT_EQ(manager_->workerCount(), 0U);
  EXPECT_EQ(manager_->pendingTaskCount(), 1U);
  manager_->addWorker();
  EXPECT_EQ(Finish(), std::vector{1});
}

TEST_P(ThriftManager, StopRunsWhatIsPending) {
  manager_->add(Note(1));
  std::thread stopper([&] { manager_->stop(); });
  test::Await([&] { return manager_->state() == ThreadManager::JOINING; });
  Release();
  stopper.join();
  EXPECT_EQ(ran_, std::vector{1});
  EXPECT_EQ(manager_->state(), ThreadManager::STOPPED);
  EXPECT_THROW(manager_->add(Note(2)), concurrency::IllegalStateException);
}

using Thrift = test::RuntimeTest;

TEST_F(Thrift, ServesCallsThatAllBlock) {
  constexpr int kCalls = 40;
  std::latch all(kCalls);
  const auto processor =
      std::make_shared<test::TextProcessor>([&](const std::string& text) {
        all.arrive_and_wait();
        return text + "!";
      });
  const auto socket =
      std::make_shared<apache::thrift::transport::TNonblockingServerSocket>(
          "127.0.0.1", 0);
  const auto protocols =
      std::make_shared<apache::thrift::protocol::TBinaryProtocolFactory>();

  auto manager = std::make_shared<baton::ThriftThreadManager>();
  manager->start();
  TNonblockingServer server(processor, protocols, socket, manager);

  // On the loop's thread: stop() does not wake a loop that it takes for its
  // own.
  std::latch listening(1);
  std::thread serving([&] {
    server.registerEvents(nullptr);
    listening.count_down();
    server.serve();
  });
  listening.wait();
  std::deque<test::TextClient> clients;
  for (int i = 0; i < kCalls; ++i) {
    clients.emplace_back(socket->getListenPort()).Send(std::to_string(i));
  }
  for (int i = 0; i < kCalls; ++i) {
    EXPECT_EQ(clients[i].Receive(), std::to_string(i) + "!");
  }
  server.stop();
  serving.join();
  manager->stop();
}

}  // namespace
}  // namespace baton
