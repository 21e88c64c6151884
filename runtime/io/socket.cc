// What an open Socket does. Opening one is in socket_open.cc.

#include "baton/socket.h"

#include <cerrno>

#include "baton/preempt.h"
#include "kernel_shim/socket.h"
#include "runtime/io/address.h"
#include "runtime/io/descriptor.h"
#include "runtime/io/errors.h"

namespace baton {
namespace {

using internal::Descriptor;
using internal::FdHandle;

absl::StatusOr<std::string> AddressOf(FdHandle handle,
                                      int (*get)(int, kernel::SocketAddress*)) {
  const Descriptor::Use use(handle);
  if (!use) return Descriptor::ClosedError();
  kernel::SocketAddress address;
  if (const int result = get(use->fd(), &address); result < 0) {
    return internal::ErrnoStatus(-result, "cannot get the address");
  }
  return internal::FormatAddress(address);
}

}  // namespace

// The calls that wait copy the handle first: the Socket may be gone when they
// wake.
absl::StatusOr<size_t> Socket::Read(std::span<char> buffer, Deadline deadline) {
  const FdHandle handle = handle_;
  if (buffer.empty()) {
    return absl::InvalidArgumentError("Read needs room for at least one byte");
  }
  Checkpoint();
  for (int waited = 0;;) {
    if (const int stop = internal::Interruption()) {
      return internal::WaitError(stop);
    }
    uint32_t seen = 0;
    {
      const Descriptor::Use use(handle);
      if (!use) return Descriptor::ClosedError();
      seen = use->edges(internal::kIn);
      // Readiness beats the deadline, even if no poll has reported it yet.
      if (!use->DrainedAt(seen) || waited < 0) {
        const ssize_t size = use->Read(buffer, seen);
        if (size >= 0) return static_cast<size_t>(size);
        if (size != -EAGAIN) {
          return internal::ErrnoStatus(static_cast<int>(-size), "read");
        }
      }
    }
    if (waited < 0) return internal::WaitError(waited);
    waited = Descriptor::AwaitEdge(
        handle, internal::kIn, seen,
        {.reason = internal::WaitReason::kRead, .deadline = deadline});
  }
}

absl::Status Socket::Write(std::string_view data, Deadline deadline) {
  const FdHandle handle = handle_;
  for (int waited = 0;;) {
    if (const int stop = internal::Interruption()) {
      return internal::WaitError(stop);
    }
    uint32_t seen = 0;
    ssize_t size = 0;
    {
      const Descriptor::Use use(handle);
      if (!use) return Descriptor::ClosedError();
      seen = use->edges(internal::kOut);
      if (!data.empty()) size = kernel::Write(use->fd(), use->kind(), data);
    }
    if (size >= 0) {
      data.remove_prefix(static_cast<size_t>(size));
      // Afterwards, so that a finished reply does not wait for another slice.
      Checkpoint();
      if (data.empty()) return absl::OkStatus();
    } else if (size != -EAGAIN) {
      return internal::ErrnoStatus(static_cast<int>(-size), "write");
    } else if (waited < 0) {
      return internal::WaitError(waited);
    } else {
      waited = Descriptor::AwaitEdge(
          handle, internal::kOut, seen,
          {.reason = internal::WaitReason::kWrite, .deadline = deadline});
    }
  }
}

absl::Status Socket::CloseWrite() {
  const Descriptor::Use use(handle_);
  if (!use) return Descriptor::ClosedError();
  return internal::ErrnoStatus(-kernel::ShutdownWrite(use->fd()), "shutdown");
}

void Socket::Close() { Descriptor::Close(handle_); }

Case Socket::OnReadable() {
  return internal::CaseAccess::Make(
      Descriptor::WhenReady(handle_, internal::kIn));
}

Case Socket::OnWritable() {
  return internal::CaseAccess::Make(
      Descriptor::WhenReady(handle_, internal::kOut));
}

absl::StatusOr<std::string> Socket::LocalAddress() const {
  return AddressOf(handle_, &kernel::GetLocalAddress);
}

absl::StatusOr<std::string> Socket::PeerAddress() const {
  return AddressOf(handle_, &kernel::GetPeerAddress);
}

int Socket::fd() const { return Descriptor::NumberOf(handle_); }

}  // namespace baton
