// The four ways to get a Socket: Listen, Connect, Accept and Adopt.

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "baton/cancel.h"
#include "baton/fiber.h"
#include "baton/preempt.h"
#include "baton/socket.h"
#include "kernel_shim/socket.h"
#include "runtime/base/report.h"
#include "runtime/io/address.h"
#include "runtime/io/descriptor.h"
#include "runtime/io/errors.h"

namespace baton {
namespace {

using internal::AddressUse;
using internal::Descriptor;
using internal::FdHandle;
using internal::SocketAccess;
using internal::WaitReason;
using Addresses = absl::StatusOr<std::vector<kernel::SocketAddress>>;

// No event tells of a freed descriptor, or of room in a Unix socket's backlog.
constexpr absl::Duration kRetryPeriod = absl::Milliseconds(10);

Deadline NextRetry(Deadline deadline) {
  return std::min(deadline, Deadline(kRetryPeriod));
}

bool HasPassed(Deadline deadline) {
  return deadline.Remaining() == absl::ZeroDuration();
}

// `fd` is what a kernel call returned: a new descriptor or a negated errno.
absl::StatusOr<Socket> Own(int fd, kernel::FdKind kind) {
  if (fd < 0) {
    return absl::Status(internal::CodeOfErrno(-fd),
                        std::generic_category().message(-fd));
  }
  absl::Cleanup closer = [fd] { kernel::Close(fd); };
  const absl::StatusOr<FdHandle> handle = Descriptor::Open(fd, kind);
  if (!handle.ok()) return handle.status();
  std::move(closer).Cancel();
  return SocketAccess::Make(*handle);
}

absl::Status Explain(const absl::Status& status, const char* action,
                     std::string_view address) {
  return absl::Status(
      status.code(),
      absl::StrCat("cannot ", action, " ", internal::QuoteAddress(address),
                   ": ", status.message()));
}

// Gives at least one address.
Addresses FindAddresses(std::string_view text, AddressUse use,
                        Deadline deadline) {
  const absl::StatusOr<internal::ParsedAddress> parsed =
      internal::ParseAddress(text);
  if (!parsed.ok()) return parsed.status();
  if (!Descriptor::Available()) return Descriptor::ClosedError();
  Addresses numeric = internal::Resolve(*parsed, use, /*look_up=*/false);
  if (!numeric.ok() || !numeric->empty()) return numeric;

  // getaddrinfo cannot be interrupted, but a fiber of its own can be left.
  Fiber<Addresses> lookup = Spawn({.name = "resolve"}, [name = *parsed, use] {
    const BlockingRegion region;
    return internal::Resolve(name, use, /*look_up=*/true);
  });
  const Case done = lookup.OnDone();
  const int waited = internal::Wait(
      {&done, 1}, {.reason = WaitReason::kConnect, .deadline = deadline});
  if (waited >= 0) return lookup.Join();
  lookup.Detach();
  return internal::WaitError(waited);
}

absl::StatusOr<Socket> ConnectTo(const kernel::SocketAddress& address,
                                 Deadline deadline) {
  if (absl::Status status = CancelStatus(); !status.ok()) return status;
  int fd = kernel::StartConnect(address);
  while (fd == -EAGAIN && address.family() == AF_UNIX) {
    if (HasPassed(deadline))
      return internal::WaitError(internal::kWaitTimedOut);
    if (!internal::SleepUntil(NextRetry(deadline))) return CancelStatus();
    fd = kernel::StartConnect(address);
  }
  absl::StatusOr<Socket> socket = Own(fd, address.kind());
  if (!socket.ok()) return socket;
  const Case writable = socket->OnWritable();
  const int waited = internal::Wait(
      {&writable, 1}, {.reason = WaitReason::kConnect, .deadline = deadline});
  if (waited < 0) return internal::WaitError(waited);
  const int result = kernel::ConnectResult(fd);
  return result < 0 ? Own(result, address.kind()) : std::move(socket);
}

// Whether the same accept may work later. EPERM is a firewall's or a security
// module's, and can be about one connection or about all.
bool MayPass(int error) {
  return error == EMFILE || error == ENFILE || error == ENOBUFS ||
         error == ENOMEM || error == ENOSR || error == EPERM;
}

// Without allocating, since memory may be what is short.
void ReportDelay(int error) {
  static std::atomic<bool> reported{false};
  if (reported.exchange(true, std::memory_order_relaxed)) return;
  char message[128];
  std::snprintf(
      message, sizeof message, "connections must wait to be accepted: %s%s",
      std::strerror(error), error == EMFILE ? " (see ulimit -n)" : "");
  internal::Report(message);
}

}  // namespace

absl::StatusOr<Socket> Socket::Listen(std::string_view address) {
  const Addresses found = FindAddresses(address, AddressUse::kListen, {});
  if (!found.ok()) return Explain(found.status(), "listen on", address);
  absl::StatusOr<Socket> socket;
  for (const kernel::SocketAddress& candidate : *found) {
    const int fd = kernel::Listen(candidate);
    socket = Own(fd, candidate.kind());
    if (socket.ok()) return socket;
    // Go on only if this machine lacks the address, not if its port is taken.
    if (fd != -EAFNOSUPPORT && fd != -EADDRNOTAVAIL) break;
  }
  return Explain(socket.status(), "listen on", address);
}

absl::StatusOr<Socket> Socket::Connect(std::string_view address,
                                       Deadline deadline) {
  const Addresses found =
      FindAddresses(address, AddressUse::kConnect, deadline);
  if (!found.ok()) return Explain(found.status(), "connect to", address);
  absl::Status failure;
  int64_t left = std::ssize(*found);
  for (const kernel::SocketAddress& candidate : *found) {
    const absl::Duration time =
        std::min(deadline, CurrentDeadline()).Remaining();
    absl::StatusOr<Socket> socket =
        ConnectTo(candidate, left > 1 ? Deadline(time / left) : deadline);
    if (socket.ok()) return socket;
    failure = socket.status();
    --left;
  }
  return Explain(failure, "connect to", address);
}

absl::StatusOr<Socket> Socket::Adopt(int fd) {
  if (!kernel::IsOpen(fd)) {
    return absl::InvalidArgumentError(
        absl::StrCat(fd, " is not an open file descriptor"));
  }
  const absl::StatusOr<FdHandle> handle =
      Descriptor::Open(fd, kernel::KindOf(fd));
  if (!handle.ok()) return handle.status();
  kernel::SetNonBlocking(fd);
  return SocketAccess::Make(*handle);
}

absl::StatusOr<Socket> Socket::Accept(Deadline deadline) {
  const FdHandle handle = handle_;  // The Socket may be gone after a wait.
  Checkpoint();
  for (;;) {
    if (const int stop = internal::Interruption()) {
      return internal::WaitError(stop);
    }
    uint32_t seen = 0;
    int error = 0;
    {
      const Descriptor::Use use(handle);
      if (!use) return Descriptor::ClosedError();
      seen = use->edges(internal::kIn);
      const int fd = kernel::Accept(use->fd());
      if (fd >= 0) return Own(fd, use->kind());
      error = -fd;
    }
    const bool delayed = MayPass(error);
    if (delayed) {
      ReportDelay(error);
    } else if (error == EINVAL) {
      return absl::FailedPreconditionError("the socket is not listening");
    } else if (error != EAGAIN) {
      return internal::ErrnoStatus(error, "accept");
    }
    if (HasPassed(deadline))
      return internal::WaitError(internal::kWaitTimedOut);
    Descriptor::AwaitEdge(
        handle, internal::kIn, seen,
        {.reason = WaitReason::kAccept,
         .deadline = delayed ? NextRetry(deadline) : deadline});
  }
}

}  // namespace baton
