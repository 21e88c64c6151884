#include "runtime/io/lingering.h"

#include <bit>
#include <new>
#include <utility>

#include "baton/cancel.h"
#include "baton/fiber.h"
#include "baton/internal/wait.h"
#include "kernel_shim/tcp.h"
#include "runtime/task/inherited.h"

namespace baton::internal {
namespace {

// A socket is polled after 1, 2, 4... ticks, and then every kSlowest.
constexpr absl::Duration kTick = absl::Milliseconds(4);
constexpr unsigned kSlowest = 32;

}  // namespace

Lingerer::Lingerer(absl::Duration patience, Priority priority,
                   absl::AnyInvocable<void() const> on_closed)
    : patience_(patience), on_closed_(std::move(on_closed)) {
  const NoCancel as_root;
  poller_.emplace(ScopeOptions{.priority = priority});
}

void Lingerer::Close(Socket socket, bool surprised) noexcept {
  using kernel::Output;
  const int fd = socket.fd();
  const Output output = fd < 0 ? Output::kNotTcp : kernel::OutputOf(fd);
  if (output != Output::kNotTcp) {
    const bool unread = kernel::DiscardUnread(fd);
    const bool at_risk =
        output == Output::kUnsent ||
        (output == Output::kUnacknowledged && (unread || surprised));
    if (at_risk && !kernel::ResetsOnClose(fd)) {
      try {
        return Add(socket);
      } catch (const std::bad_alloc&) {
        // The kernel still delivers the output, unless more input comes.
      }
    }
  }
  socket.Close();
  on_closed_();
}

void Lingerer::Add(Socket& socket) {
  std::list<Entry> entry(1);
  entry.front().give_up = patience_;
  socket.CloseWrite().IgnoreError();
  const NoInheritance no_inheritance;
  const Locked locked(lock_);
  if (!polling_) poller_->Spawn({.name = "linger"}, [this] { Poll(); });
  polling_ = true;
  entry.front().socket = std::move(socket);
  added_.splice(added_.end(), entry);
}

void Lingerer::Poll() {
  for (std::list<Entry> entries;;) {
    {
      const Locked locked(lock_);
      entries.splice(entries.end(), added_);
      polling_ = !entries.empty();
      if (!polling_) return;
    }
    const bool given_up = !baton::SleepFor(kTick);
    entries.remove_if([&](Entry& entry) {
      const unsigned age = ++entry.age;
      if (!given_up && !std::has_single_bit(age) && age % kSlowest != 0)
        return false;
      // The peer may read nothing until it has written all.
      if (kernel::DiscardUnread(entry.socket.fd())) entry.age = 0;
      if (!given_up && entry.give_up.Remaining() > absl::ZeroDuration() &&
          kernel::OutputOf(entry.socket.fd()) != kernel::Output::kDone) {
        return false;
      }
      entry.socket.Close();
      on_closed_();
      return true;
    });
  }
}

}  // namespace baton::internal
