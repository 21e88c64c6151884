#include "runtime/base/report.h"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <string_view>

#include "baton/internal/preemption.h"
#include "kernel_shim/syscall.h"

namespace baton::internal {

void Report(const char* message, const char* users_text) {
  std::array<char, 2048> line;
  size_t size = 0;
  const auto append = [&](std::string_view text) {
    size += text.copy(line.data() + size, line.size() - 1 - size);
  };
  append("baton: ");
  append(message);
  if (users_text != nullptr) {
    append(": \"");
    constexpr std::string_view kHex = "0123456789abcdef";
    const std::string_view text = users_text;
    for (size_t i = 0; i < text.size(); ++i) {
      const auto byte = static_cast<unsigned char>(text[i]);
      // In UTF-8 the C1 controls are 0xc2 and then 0x80 to 0x9f.
      const bool c1 = byte == 0xc2 && (users_text[i + 1] & 0xe0) == 0x80;
      const bool c1_tail = i > 0 && text[i - 1] == '\xc2' && byte >> 5 == 4;
      if (byte < 0x20 || byte == 0x7f || c1 || c1_tail) {
        append("\\x");
        append(kHex.substr(byte >> 4, 1));
        append(kHex.substr(byte & 15, 1));
      } else {
        append(text.substr(i, 1));
      }
    }
    append("\"");
  }
  line[size++] = '\n';
  // Not libc's write, which is a cancellation point and changes errno.
  kernel::Syscall(SYS_write, STDERR_FILENO, line.data(), size);
}

void Fatal(const char* message) noexcept {
  Report(message);
  std::abort();
}

}  // namespace baton::internal
