// Serve runs a server in which an idle connection holds no thread. When data
// arrives the connection's handler runs in a fresh fiber, where it may compute,
// wait or block as it likes. A request that does none of that for long costs no
// thread switch.
//
//   absl::Status status = baton::Serve(std::move(listener), [] {
//     return [](baton::Socket& socket) {  // captures the connection's state
//       char buffer[4096];
//       absl::StatusOr<size_t> size = socket.Read(buffer);
//       return size.ok() && *size > 0 && socket.Write({buffer, *size}).ok();
//     };
//   });
//
// To be able to stop it, call it in a fiber, and cancel that.

#ifndef BATON_SERVE_H_
#define BATON_SERVE_H_

#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "baton/internal/export.h"
#include "baton/overload.h"
#include "baton/priority.h"
#include "baton/socket.h"

namespace baton {

// Runs whenever its socket is readable, never twice at once, and sees all that
// its previous run wrote. It returns true to wait for more, and false to close.
// The connection is also closed if it throws, which is reported on standard
// error, or if it has read the end of the stream. It may move the socket away.
// The handler is destroyed before its socket.
using Handler = absl::AnyInvocable<bool(Socket&)>;

struct ServeOptions {
  // Further connections wait in the listener's backlog. Zero: no limit.
  int max_connections = 0;

  // How many handlers run at once, waiting and blocked ones included, and so
  // how many threads they take. Further connections queue in the order in which
  // they became readable. Zero: no limit.
  int max_concurrency = 1024;

  // Closes a connection that has waited this long for data between two runs of
  // its handler, or before the first. Zero or infinite: never.
  absl::Duration idle_timeout = absl::InfiniteDuration();

  // How long handlers may go on after Serve is cancelled, until they are too.
  // Also how long a connection that closes may take to deliver what was
  // written.
  absl::Duration grace = absl::Seconds(5);

  // Of the handlers. By default that of the fiber that calls Serve. If it is
  // higher, that fiber accepts at this priority too, unless it is a background
  // one.
  Priority priority = Priority::kInherit;

  // The handlers' name in dumps and traces, up to 255 bytes of it. With a name
  // the server is also in PrometheusText.
  std::string name = {};

  // How long a request may wait for its handler, a passing burst aside, before
  // Overloaded() is true there (see overload.h). Serve itself drops nothing.
  // Zero or infinite: never.
  absl::Duration queue_target = absl::Milliseconds(5);
};

// Accepts connections, and calls `per_connection` on the calling thread to make
// a handler for each. If that throws or returns null, the connection is closed.
//
// When the calling fiber is cancelled or expires, or the listener fails, Serve
// closes the listener and the idle connections. Handlers that are running or
// queued get `grace` and are then cancelled. Serve returns the cause, never OK,
// once they have all returned and been destroyed. A negative option is
// InvalidArgument.
BATON_API absl::Status Serve(Socket listener,
                             absl::AnyInvocable<Handler()> per_connection,
                             ServeOptions options = {});

}  // namespace baton

#endif  // BATON_SERVE_H_
