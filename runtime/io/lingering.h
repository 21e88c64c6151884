// Closes connections without losing what was written to them.
//
// If a TCP socket is closed with input unread, or more arrives afterwards, the
// kernel resets the connection and drops the output that it still holds. So a
// socket with such output *lingers*: its stream is ended, and its input is
// discarded until the peer has acknowledged everything. No event tells of that,
// so one fiber polls all the sockets, and exists only while there are some.

#ifndef BATON_RUNTIME_IO_LINGERING_H_
#define BATON_RUNTIME_IO_LINGERING_H_

#include <list>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "baton/deadline.h"
#include "baton/internal/lock.h"
#include "baton/priority.h"
#include "baton/scope.h"
#include "baton/socket.h"

namespace baton::internal {

// Any thread may call its methods.
class Lingerer {
 public:
  // A socket lingers for `patience` at most. `on_closed` is called once for
  // each Close, when the socket has been closed.
  Lingerer(absl::Duration patience, Priority priority,
           absl::AnyInvocable<void() const> on_closed);

  // Output that is already on the wire is lost only if the peer sends more and
  // the network drops a packet too. It is waited for if the peer is `surprised`
  // by the close, or has been seen to send more.
  void Close(Socket socket, bool surprised) noexcept;

  // Closes those that linger, and any later ones, without waiting.
  void GiveUp() { poller_->Cancel(); }

 private:
  struct Entry {
    Socket socket;
    Deadline give_up;
    unsigned age = 0;  // Ticks since its last input.
  };

  // Leaves `socket` as it was if it throws.
  void Add(Socket& socket);
  void Poll();

  const absl::Duration patience_;
  const absl::AnyInvocable<void() const> on_closed_;

  Lock lock_;
  std::list<Entry> added_;  // Under the lock, as is the next.
  bool polling_ = false;

  std::optional<Scope> poller_;  // Last, since its destructor joins.
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_IO_LINGERING_H_
