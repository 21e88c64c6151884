#ifndef BATON_RUNTIME_IO_ERRORS_H_
#define BATON_RUNTIME_IO_ERRORS_H_

#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace baton::internal {

// In place of absl::ErrnoToStatus, whose lazily built table looks like a race
// to ThreadSanitizer unless Abseil is instrumented too.
inline absl::Status ErrnoStatus(int error, const char* what) {
  if (error == 0) return absl::OkStatus();
  return absl::Status(
      absl::ErrnoToStatusCode(error),
      absl::StrCat(what, ": ", std::generic_category().message(error)));
}

}  // namespace baton::internal

#endif  // BATON_RUNTIME_IO_ERRORS_H_
