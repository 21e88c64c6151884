#include "baton/adapters/grpc.h"

#include <grpcpp/create_channel_posix.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>

#include "tests/adapters/slow/compare.h"
#include "tests/adapters/slow/text.grpc.pb.h"

namespace baton::bench {
namespace {

using test::Text;
using test::Texts;

grpc::Status RunCall(const Text& request) {
  return RunQuery(request.text()) ? grpc::Status::OK : grpc::Status::CANCELLED;
}

struct FiberJobs : Texts::CallbackService {
  grpc::ServerUnaryReactor* Call(grpc::CallbackServerContext* context,
                                 const Text* request, Text*) override {
    return GrpcUnary(context, [request] { return RunCall(*request); });
  }
};

// What gRPC offers handlers that block: a pool that grows.
struct SynchronousJobs : Texts::Service {
  grpc::Status Call(grpc::ServerContext*, const Text* request, Text*) override {
    return RunCall(*request);
  }
};

template <class Service>
int ServeGrpc(const Duties& duties) {
  Service service;
  const auto server =
      grpc::ServerBuilder().RegisterService(&service).BuildAndStart();
  for (pollfd listener = {duties.listener, POLLIN};
       poll(&listener, 1, -1) > 0;) {
    const int fd = accept4(duties.listener, nullptr, nullptr, SOCK_NONBLOCK);
    if (fd >= 0) grpc::AddInsecureChannelFromFd(server.get(), fd);
  }
  return EXIT_FAILURE;
}

// One call at a time, on a channel that all share.
class GrpcClient final : public Client {
 public:
  explicit GrpcClient(Texts::Stub& stub) : stub_(stub) {}
  ~GrpcClient() override { close(done_); }

  int fd() const override { return done_; }

  absl::Status Send(const serve::Job& job) override {
    // gRPC may use these until the callback has returned.
    struct Exchange {
      grpc::ClientContext context;
      Text request;
      Text reply;
    };
    const auto call = std::make_shared<Exchange>();
    call->request.set_text(serve::JobQuery(job));
    stub_.async()->Call(&call->context, &call->request, &call->reply,
                        [call, done = done_](const grpc::Status& status) {
                          eventfd_write(done, status.ok() ? kOk : kFailed);
                        });
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Receive() override {
    eventfd_t outcome = 0;
    if (eventfd_read(done_, &outcome) != 0) return false;
    if (outcome != kOk) return absl::InternalError("a call failed");
    return true;
  }

 private:
  enum : eventfd_t { kOk = 1, kFailed };

  Texts::Stub& stub_;
  const int done_ = eventfd(0, EFD_NONBLOCK);
};

// Each sample is a process of its own, with one server.
absl::StatusOr<std::unique_ptr<Client>> ConnectGrpc(uint16_t port) {
  static const absl::StatusOr<int> fd = ConnectToLoopback(port);
  if (!fd.ok()) return fd.status();
  static Texts::Stub* const stub =
      Texts::NewStub(grpc::CreateInsecureChannelFromFd("localhost", *fd))
          .release();
  return std::make_unique<GrpcClient>(*stub);
}

}  // namespace

Suite GrpcSuite(const Settings& settings) {
  return Compare(
      {.models = {{"baton GrpcUnary", ServeGrpc<FiberJobs>},
                  {"synchronous server", ServeGrpc<SynchronousJobs>}},
       .protocol = ConnectGrpc,
       .per_second = 4000,
       .client_has_threads = true},
      settings);
}

}  // namespace baton::bench
