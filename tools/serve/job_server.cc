#include "tools/serve/job_server.h"

#include <sys/resource.h>

#include <array>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/time/time.h"
#include "baton/overload.h"
#include "tools/serve/job_session.h"

namespace baton::serve {
namespace {

// A client that reads nothing for this long has held a thread long enough.
constexpr absl::Duration kWriteTimeout = absl::Seconds(10);
constexpr absl::Duration kLinger = absl::Seconds(2);

class JobConnection {
 public:
  bool OnReadable(Socket& socket, bool overloaded) {
    std::array<char, 4096> buffer;
    const absl::StatusOr<size_t> size = socket.Read(buffer);
    if (!size.ok() || *size == 0) return false;
    if (linger_) return linger_->Remaining() > absl::ZeroDuration();

    const auto send = [&](std::string_view reply) {
      return socket.Write(reply, kWriteTimeout).ok();
    };
    const JobSession::Next next =
        session_.Consume({buffer.data(), *size}, send, overloaded);
    if (next != JobSession::Next::kRefuse) {
      return next == JobSession::Next::kRead;
    }
    // Closing with input unread would reset the connection, and the client
    // might never see the error. So discard its input for a while.
    linger_ = kLinger;
    return socket.CloseWrite().ok();
  }

 private:
  JobSession session_;
  std::optional<Deadline> linger_;
};

}  // namespace

Handler NewJobHandler() {
  return [connection = std::make_unique<JobConnection>()](Socket& socket) {
    return connection->OnReadable(socket, /*overloaded=*/false);
  };
}

Handler NewSheddingJobHandler() {
  return [connection = std::make_unique<JobConnection>()](Socket& socket) {
    return connection->OnReadable(socket, Overloaded());
  };
}

size_t RaiseFileLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur
                                                : limit.rlim_cur;
}

}  // namespace baton::serve
