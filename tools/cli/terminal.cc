#include "tools/cli/terminal.h"

#include <bit>
#include <cstddef>

#include "absl/strings/str_cat.h"

namespace baton::cli {
namespace {

bool IsPrintable(char32_t c) {
  const bool control = c < 0x20 || (c >= 0x7f && c < 0xa0);
  const bool layout = c == 0x61c || c == 0x200e || c == 0x200f ||
                      (c >= 0x2028 && c <= 0x202e) ||
                      (c >= 0x2066 && c <= 0x2069);
  const bool invalid = (c >= 0xd800 && c < 0xe000) || c > 0x10ffff;
  return !control && !layout && !invalid;
}

// The length of the printable character that `text` starts with, or zero.
size_t PrintablePrefix(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const size_t length = std::countl_one(lead);
  if (length == 0) return IsPrintable(lead) ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size()) return 0;

  char32_t c = lead & (0x7f >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    c = c << 6 | (byte & 0x3f);
  }
  constexpr char32_t kSmallestOfLength[] = {0, 0, 0x80, 0x800, 0x10000};
  return c >= kSmallestOfLength[length] && IsPrintable(c) ? length : 0;
}

}  // namespace

std::string EscapeForTerminal(std::string_view text) {
  std::string escaped;
  while (!text.empty()) {
    if (const size_t length = PrintablePrefix(text); length > 0) {
      escaped += text.substr(0, length);
      text.remove_prefix(length);
    } else {
      const auto byte = static_cast<unsigned char>(text.front());
      absl::StrAppend(&escaped, "\\x", absl::Hex(byte, absl::kZeroPad2));
      text.remove_prefix(1);
    }
  }
  return escaped;
}

}  // namespace baton::cli
