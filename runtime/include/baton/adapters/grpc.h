// gRPC's callback server, with each call a fiber that may block or compute:
//
//   grpc::ServerUnaryReactor* Lookup(grpc::CallbackServerContext* context,
//                                    const Key* key, Value* value) override {
//     return baton::GrpcUnary(context, [=] { return Find(*key, value); });
//   }
//
// The handler returns a grpc::Status or an absl::Status, which ends the call.
// Its fiber has the call's deadline, and is cancelled when the call is, as are
// the fibers that it spawns. A handler that throws ends the call with UNKNOWN.
// gRPC's own threads still do the I/O.

#ifndef BATON_ADAPTERS_GRPC_H_
#define BATON_ADAPTERS_GRPC_H_

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>
#include <grpcpp/support/status.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "baton/cancel.h"
#include "baton/channel.h"
#include "baton/deadline.h"
#include "baton/fiber.h"
#include "baton/priority.h"

namespace baton {
namespace internal {

inline grpc::Status ToGrpc(grpc::Status status) { return status; }
inline grpc::Status ToGrpc(const absl::Status& status) {
  // The two number their codes alike.
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message())};
}

// gRPC calls no reaction until the method has returned the reactor, by when
// `fiber_` is set, and calls OnDone last.
template <class Reactor>
class GrpcCall : public Reactor {
 public:
  template <class F>
  void Start(const grpc::CallbackServerContext& context, FiberOptions options,
             F handler) {
    using Clock = std::chrono::system_clock;
    if (const auto end = context.deadline(); end != Clock::time_point::max()) {
      options.deadline =
          std::min(options.deadline, Deadline(end - Clock::now()));
    }
    if (options.priority == Priority::kInherit) {
      options.priority = Priority::kNormal;
    }
    // gRPC may call a method from inside Finish, and so in another call's
    // fiber, whose child this must not become.
    const NoCancel as_root;
    fiber_ = Spawn(options, [this, handler = std::move(handler)]() mutable {
      grpc::Status status(grpc::StatusCode::UNKNOWN, "the handler threw");
      try {
        F run = std::move(handler);  // Its captures end before the call does.
        status = ToGrpc(run());
      } catch (...) {
        // A thread that is exiting has no current exception, and must unwind.
        if (std::current_exception() == nullptr) {
          this->Finish(std::move(status));
          throw;
        }
      }
      this->Finish(std::move(status));
    });
  }

 private:
  void OnCancel() override { fiber_.Cancel(); }
  void OnDone() override {
    fiber_.Detach();  // It may be the caller.
    delete this;
  }

  Fiber<> fiber_;
};

// The outcome of a read or a write. gRPC uses the message until then, so the
// wait is not cancellable; cancelling the call fails the operation instead.
class GrpcOutcome {
 public:
  void Set(bool ok) {
    const NoCancel no_cancel;
    outcome_.Send(ok).IgnoreError();
  }
  bool Await() {
    const NoCancel no_cancel;
    return outcome_.Receive().value_or(false);
  }

 private:
  Channel<bool> outcome_{1};
};

template <class Request, class Call>
class GrpcReads : public Call {
 public:
  // False once the client has no more to send, or the call has ended.
  bool Read(Request* request) {
    this->StartRead(request);
    return read_.Await();
  }

 private:
  void OnReadDone(bool ok) override { read_.Set(ok); }

  GrpcOutcome read_;
};

template <class Response, class Call>
class GrpcWrites : public Call {
 public:
  // False once the call has ended.
  bool Write(const Response& response) {
    this->StartWrite(&response);
    return written_.Await();
  }

 private:
  void OnWriteDone(bool ok) override { written_.Set(ok); }

  GrpcOutcome written_;
};

template <class Call, class F>
Call* StartGrpcCall(grpc::CallbackServerContext* context, F handler,
                    FiberOptions options) {
  auto call = std::make_unique<Call>();
  call->Start(*context, std::move(options),
              [&call = *call, handler = std::move(handler)]() mutable {
                return handler(call);
              });
  return call.release();
}

}  // namespace internal

// Return the result from the service's method. `options` names the fiber and
// gives its priority, and may shorten its deadline.
template <class F>
grpc::ServerUnaryReactor* GrpcUnary(grpc::CallbackServerContext* context,
                                    F handler, FiberOptions options = {}) {
  return internal::StartGrpcCall<internal::GrpcCall<grpc::ServerUnaryReactor>>(
      context,
      [handler = std::move(handler)](auto&) mutable { return handler(); },
      std::move(options));
}

// For streaming methods. The handler takes `auto& stream`, which has
// `bool Read(Request*)`, `bool Write(const Response&)` or both, as in gRPC's
// synchronous API. One Read and one Write may be under way at a time.
template <class Request, class F>
grpc::ServerReadReactor<Request>* GrpcClientStream(
    grpc::CallbackServerContext* context, F handler,
    FiberOptions options = {}) {
  using Call = internal::GrpcCall<grpc::ServerReadReactor<Request>>;
  return internal::StartGrpcCall<internal::GrpcReads<Request, Call>>(
      context, std::move(handler), std::move(options));
}

template <class Response, class F>
grpc::ServerWriteReactor<Response>* GrpcServerStream(
    grpc::CallbackServerContext* context, F handler,
    FiberOptions options = {}) {
  using Call = internal::GrpcCall<grpc::ServerWriteReactor<Response>>;
  return internal::StartGrpcCall<internal::GrpcWrites<Response, Call>>(
      context, std::move(handler), std::move(options));
}

template <class Request, class Response, class F>
grpc::ServerBidiReactor<Request, Response>* GrpcBidiStream(
    grpc::CallbackServerContext* context, F handler,
    FiberOptions options = {}) {
  using Call = internal::GrpcCall<grpc::ServerBidiReactor<Request, Response>>;
  return internal::StartGrpcCall<
      internal::GrpcReads<Request, internal::GrpcWrites<Response, Call>>>(
      context, std::move(handler), std::move(options));
}

}  // namespace baton

#endif  // BATON_ADAPTERS_GRPC_H_
