#include "runtime/io/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstddef>
#include <cstring>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "runtime/io/errors.h"

namespace baton::internal {
namespace {

constexpr std::string_view kUnixPrefix = "unix:";
constexpr size_t kPathOffset = offsetof(sockaddr_un, sun_path);
constexpr size_t kMaxPath = sizeof(sockaddr_un::sun_path) - 1;
constexpr size_t kMaxHost = 255;

absl::StatusOr<ParsedAddress> ParseUnix(std::string_view path) {
  if (path.empty() || path == "@" || path.size() > kMaxPath ||
      path.find('\0') != std::string_view::npos) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a Unix socket's path must be 1 to ", kMaxPath, " bytes, without NUL"));
  }
  return ParsedAddress{.is_unix = true, .name = std::string(path)};
}

bool IsHostCharacter(char c) {
  return absl::ascii_isalnum(static_cast<unsigned char>(c)) ||
         std::string_view(".-_:%").find(c) != std::string_view::npos;
}

kernel::SocketAddress UnixAddress(const std::string& path) {
  kernel::SocketAddress address;
  auto* local = reinterpret_cast<sockaddr_un*>(&address.storage);
  local->sun_family = AF_UNIX;
  path.copy(local->sun_path, kMaxPath);
  if (path.starts_with('@')) local->sun_path[0] = '\0';
  address.size = static_cast<socklen_t>(kPathOffset + path.size());
  return address;
}

std::string FormatUnix(const kernel::SocketAddress& address) {
  if (address.size <= kPathOffset) return "";
  std::string path(
      reinterpret_cast<const sockaddr_un*>(&address.storage)->sun_path,
      address.size - kPathOffset);
  if (path.front() == '\0') {
    path.front() = '@';
  } else {
    path.resize(std::strlen(path.c_str()));
  }
  return std::string(kUnixPrefix) + path;
}

absl::Status LookUpError(int error) {
  if (error == EAI_SYSTEM && errno != 0) {
    return ErrnoStatus(errno, "cannot look up the host");
  }
  return absl::Status(
      error == EAI_NONAME || error == EAI_NODATA
          ? absl::StatusCode::kNotFound
          : absl::StatusCode::kUnavailable,
      absl::StrCat("cannot look up the host: ", gai_strerror(error)));
}

}  // namespace

absl::StatusOr<ParsedAddress> ParseAddress(std::string_view text) {
  if (text.starts_with(kUnixPrefix)) {
    return ParseUnix(text.substr(kUnixPrefix.size()));
  }
  if (text.starts_with('/')) return ParseUnix(text);

  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']')) {
    return absl::InvalidArgumentError(
        "expected HOST:PORT, [IPV6]:PORT, :PORT or unix:PATH");
  }
  std::string_view host = text.substr(0, colon);
  if (host.size() > 2 && host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find(':') != std::string_view::npos) {
    return absl::InvalidArgumentError(
        "expected HOST:PORT, with an IPv6 address in brackets: [::1]:80");
  }
  if (host.size() > kMaxHost ||
      !std::all_of(host.begin(), host.end(), IsHostCharacter)) {
    return absl::InvalidArgumentError(
        "the host is neither a name nor an IP address");
  }
  uint16_t port = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] =
      std::from_chars(text.data() + colon + 1, end, port);
  if (error != std::errc() || stop != end) {
    return absl::InvalidArgumentError(
        "the port must be a number from 0 to 65535");
  }
  return ParsedAddress{.name = std::string(host), .port = port};
}

absl::StatusOr<std::vector<kernel::SocketAddress>> Resolve(
    const ParsedAddress& address, AddressUse use, bool look_up) {
  std::vector<kernel::SocketAddress> found;
  if (address.is_unix) {
    found.push_back(UnixAddress(address.name));
    return found;
  }
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICSERV | (look_up ? 0 : AI_NUMERICHOST) |
                   (use == AddressUse::kListen ? AI_PASSIVE : 0);
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(address.name.empty() ? nullptr : address.name.c_str(),
                  absl::StrCat(address.port).c_str(), &hints, &list);
  if (error == EAI_NONAME && !look_up) return found;
  if (error != 0) return LookUpError(error);
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list,
                                                             &freeaddrinfo);
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    kernel::SocketAddress& next = found.emplace_back();
    next.size = entry->ai_addrlen;
    std::memcpy(&next.storage, entry->ai_addr, next.size);
  }
  if (use == AddressUse::kListen) {
    // IPv6's wildcard covers IPv4 too. For a name, IPv4 is what most clients
    // can reach.
    const int first = address.name.empty() ? AF_INET6 : AF_INET;
    std::stable_partition(found.begin(), found.end(), [&](const auto& each) {
      return each.family() == first;
    });
  }
  return found;
}

std::string FormatAddress(const kernel::SocketAddress& address) {
  if (address.family() == AF_UNIX) return FormatUnix(address);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getnameinfo(address.get(), address.size, host.data(), host.size(),
                  port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return "";
  }
  return address.family() == AF_INET6
             ? absl::StrCat("[", host.data(), "]:", port.data())
             : absl::StrCat(host.data(), ":", port.data());
}

std::string QuoteAddress(std::string_view text) {
  constexpr size_t kShown = 128;
  return absl::StrCat("\"",
                      absl::CHexEscape(std::string(text.substr(0, kShown))),
                      text.size() > kShown ? "...\"" : "\"");
}

}  // namespace baton::internal
