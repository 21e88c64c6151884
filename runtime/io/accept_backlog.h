// Empties a listener's backlog on several slots at once.

#ifndef BATON_RUNTIME_IO_ACCEPT_BACKLOG_H_
#define BATON_RUNTIME_IO_ACCEPT_BACKLOG_H_

#include <vector>

#include "baton/socket.h"

namespace baton::internal {

// This many accepts take about ten times as long as waking a slot for them.
inline constexpr int kAcceptsPerSlot = 16;

// Accepts up to `most` connections that wait already, with a slot for every
// kAcceptsPerSlot. It stops at an error, and leaves that for Accept to find.
std::vector<Socket> AcceptBacklog(Socket& listener, int most);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_IO_ACCEPT_BACKLOG_H_
