#include "baton/adapters/thrift.h"

#include <sys/socket.h>
#include <thrift/server/TNonblockingServer.h>

#include <cstdlib>
#include <memory>

#include "tests/adapters/slow/compare.h"
#include "tests/adapters/thrift_service.h"

namespace baton::bench {
namespace {

namespace thrift = apache::thrift;
using thrift::concurrency::ThreadManager;

class GivenListener final
    : public thrift::transport::TNonblockingServerTransport {
 public:
  explicit GivenListener(int fd) : fd_(fd) {}

  THRIFT_SOCKET getSocketFD() override { return fd_; }
  int getPort() override { return 0; }
  int getListenPort() override { return 0; }
  void close() override {}

 private:
  std::shared_ptr<thrift::transport::TSocket> acceptImpl() override {
    return std::make_shared<thrift::transport::TSocket>(
        accept4(fd_, nullptr, nullptr, SOCK_NONBLOCK));
  }

  const int fd_;
};

int ServeThrift(const std::shared_ptr<ThreadManager>& manager, int listener) {
  thrift::GlobalOutput.setOutputFunction([](const char*) {});
  manager->threadFactory(
      std::make_shared<thrift::concurrency::ThreadFactory>());
  manager->start();
  thrift::server::TNonblockingServer(
      std::make_shared<test::TextProcessor>(
          [](const std::string& query) { return RunQuery(query) ? "ok" : ""; }),
      std::make_shared<thrift::protocol::TBinaryProtocolFactory>(),
      std::make_shared<GivenListener>(listener), manager)
      .serve();
  return EXIT_FAILURE;
}

class ThriftClient final : public Client {
 public:
  explicit ThriftClient(uint16_t port) : client_(port) {}

  int fd() const override { return client_.socket->getSocketFD(); }

  absl::Status Send(const serve::Job& job) override {
    client_.Send(serve::JobQuery(job));
    return absl::OkStatus();
  }

  // A reply is one write, so this does not wait.
  absl::StatusOr<bool> Receive() override {
    if (client_.Receive() != "ok") return absl::InternalError("a wrong reply");
    return true;
  }

 private:
  test::TextClient client_;
};

}  // namespace

Suite ThriftSuite(const Settings& settings) {
  return Compare({.models = {{"baton ThriftThreadManager",
                              [](const Duties& duties) {
                                return ServeThrift(
                                    std::make_shared<ThriftThreadManager>(),
                                    duties.listener);
                              }},
                             {"ThreadManager of 64",
                              [](const Duties& duties) {
                                return ServeThrift(
                                    ThreadManager::newSimpleThreadManager(64),
                                    duties.listener);
                              }}},
                  .protocol = [](uint16_t port) -> std::unique_ptr<Client> {
                    return std::make_unique<ThriftClient>(port);
                  }},
                 settings);
}

}  // namespace baton::bench
