// Socket addresses as text. baton/socket.h gives the syntax.

#ifndef BATON_RUNTIME_IO_ADDRESS_H_
#define BATON_RUNTIME_IO_ADDRESS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernel_shim/socket.h"

namespace baton::internal {

struct ParsedAddress {
  bool is_unix = false;
  // A host, which may be empty; or a path, or "@" and an abstract name.
  std::string name;
  uint16_t port = 0;
};

// Makes no system call. InvalidArgument says what is wrong.
absl::StatusOr<ParsedAddress> ParseAddress(std::string_view text);

enum class AddressUse { kListen, kConnect };

// The addresses to try, in order. A host name gives none unless `look_up` is
// set, and then the call may block for long.
absl::StatusOr<std::vector<kernel::SocketAddress>> Resolve(
    const ParsedAddress& address, AddressUse use, bool look_up);

std::string FormatAddress(const kernel::SocketAddress& address);

// `text` in quotes, escaped and cut short, for a message.
std::string QuoteAddress(std::string_view text);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_IO_ADDRESS_H_
