#include "baton/adapters/grpc.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/server_builder.h>

#include <functional>
#include <latch>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "tests/adapters/slow/text.grpc.pb.h"
#include "tests/support/runtime.h"

namespace baton::test {
namespace {

struct TextService : Texts::CallbackService {
  using Context = grpc::CallbackServerContext;

  grpc::ServerUnaryReactor* Call(Context* context, const Text* request,
                                 Text* reply) override {
    return baton::GrpcUnary(context,
                            [=, this] { return handle(*request, reply); });
  }

  grpc::ServerBidiReactor<Text, Text>* Echo(Context* context) override {
    return baton::GrpcBidiStream<Text, Text>(context, [](auto& stream) {
      for (Text text; stream.Read(&text) && stream.Write(text);) {
      }
      return grpc::Status::OK;
    });
  }

  grpc::ServerReadReactor<Text>* Join(Context* context, Text* all) override {
    return GrpcClientStream<Text>(context, [all](auto& stream) {
      for (Text part; stream.Read(&part);) *all->mutable_text() += part.text();
      return grpc::Status::OK;
    });
  }

  grpc::ServerWriteReactor<Text>* Repeat(Context* context,
                                         const Text* text) override {
    return GrpcServerStream<Text>(context, [text](auto& stream) {
      while (stream.Write(*text)) {
      }
      return grpc::Status::CANCELLED;
    });
  }

  std::function<absl::Status(const Text&, Text*)> handle;
};

Text TextOf(const std::string& words) {
  Text text;
  text.set_text(words);
  return text;
}

class Grpc : public RuntimeTest {
 protected:
  void SetUp() override {
    RuntimeTest::SetUp();
    int port = 0;
    server_ = grpc::ServerBuilder()
                  .AddListeningPort("127.0.0.1:0",
                                    grpc::InsecureServerCredentials(), &port)
                  .RegisterService(&service_)
                  .BuildAndStart();
    grpc::ChannelArguments direct;
    direct.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    stub_ = Texts::NewStub(
        grpc::CreateCustomChannel("127.0.0.1:" + std::to_string(port),
                                  grpc::InsecureChannelCredentials(), direct));
  }

  // Both shutdowns wait, so a handler that never ends fails its test.
  void TearDown() override {
    server_->Shutdown();
    RuntimeTest::TearDown();
  }

  grpc::Status Call(grpc::ClientContext& context) {
    return stub_->Call(&context, TextOf("hello"), &reply_);
  }

  TextService service_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<Texts::Stub> stub_;
  Text reply_;
};

TEST_F(Grpc, CallsMayAllBlock) {
  constexpr int kCalls = 40;
  std::latch all(kCalls);
  service_.handle = [&](const Text& request, Text* reply) {
    all.arrive_and_wait();
    *reply = request;
    return absl::OkStatus();
  };
  std::vector<std::jthread> clients;
  for (int i = 0; i < kCalls; ++i) {
    clients.emplace_back([this, text = std::to_string(i)] {
      grpc::ClientContext context;
      Text reply;
      EXPECT_TRUE(stub_->Call(&context, TextOf(text), &reply).ok());
      EXPECT_EQ(reply.text(), text);
    });
  }
}

TEST_F(Grpc, ErrorsAndExceptionsEndTheCall) {
  grpc::ClientContext first;
  service_.handle = [](auto&, auto*) { return absl::NotFoundError("no key"); };
  const grpc::Status status = Call(first);
  EXPECT_EQ(status.error_code(), grpc::NOT_FOUND);
  EXPECT_EQ(status.error_message(), "no key");
  grpc::ClientContext second;
  service_.handle = [](auto&, auto*) -> absl::Status { throw 1; };
  EXPECT_EQ(Call(second).error_code(), grpc::UNKNOWN);
}

TEST_F(Grpc, TheDeadlineReachesTheFiber) {
  absl::Duration left;
  service_.handle = [&](auto&, auto*) {
    left = CurrentDeadline().Remaining();
    return absl::OkStatus();
  };
  grpc::ClientContext unlimited;
  ASSERT_TRUE(Call(unlimited).ok());
  EXPECT_EQ(left, absl::InfiniteDuration());
  grpc::ClientContext limited;
  limited.set_deadline(std::chrono::system_clock::now() +
                       std::chrono::hours(1));
  ASSERT_TRUE(Call(limited).ok());
  EXPECT_NEAR(absl::ToDoubleMinutes(left), 60, 2);

  service_.handle = [](auto&, auto*) {
    baton::SleepFor(kAges);
    return absl::DeadlineExceededError("too late");
  };
  grpc::ClientContext brief;
  brief.set_deadline(std::chrono::system_clock::now() +
                     std::chrono::milliseconds(50));
  EXPECT_EQ(Call(brief).error_code(), grpc::DEADLINE_EXCEEDED);
}

TEST_F(Grpc, CancellationReachesTheFibersChildren) {
  grpc::ClientContext context;
  Channel<absl::StatusCode> seen(1);
  service_.handle = [&](auto&, auto*) {
    Fiber<absl::Status> child = Spawn([] {
      baton::SleepFor(kAges);
      return CancelStatus();
    });
    context.TryCancel();
    const absl::Status status = child.Join();
    const NoCancel no_cancel;
    return seen.Send(status.code());
  };
  EXPECT_EQ(Call(context).error_code(), grpc::CANCELLED);
  EXPECT_EQ(seen.Receive().value(), absl::StatusCode::kCancelled);
}

TEST_F(Grpc, StreamsBothWays) {
  grpc::ClientContext echo_context;
  grpc::ClientContext join_context;
  Text joined;
  const auto echo = stub_->Echo(&echo_context);
  const auto join = stub_->Join(&join_context, &joined);
  for (const char* word : {"a", "b", "c"}) {
    ASSERT_TRUE(echo->Write(TextOf(word)) && echo->Read(&reply_));
    ASSERT_TRUE(join->Write(reply_));
  }
  EXPECT_TRUE(echo->WritesDone() && echo->Finish().ok());
  EXPECT_TRUE(join->WritesDone() && join->Finish().ok());
  EXPECT_EQ(joined.text(), "abc");
}

TEST_F(Grpc, CancellationEndsAReadAndAWrite) {
  grpc::ClientContext echo_context;
  grpc::ClientContext repeat_context;
  const auto echo = stub_->Echo(&echo_context);
  const auto repeat = stub_->Repeat(&repeat_context, TextOf("again"));
  ASSERT_TRUE(repeat->Read(&reply_));
  ASSERT_TRUE(echo->Write(reply_) && echo->Read(&reply_));
  EXPECT_EQ(reply_.text(), "again");
  echo_context.TryCancel();
  repeat_context.TryCancel();
  while (repeat->Read(&reply_)) {
  }
  EXPECT_EQ(echo->Finish().error_code(), grpc::CANCELLED);
  EXPECT_EQ(repeat->Finish().error_code(), grpc::CANCELLED);
}

}  // namespace
}  // namespace baton::test
