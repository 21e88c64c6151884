#ifndef BATON_RUNTIME_IO_ERRORS_H_
#define BATON_RUNTIME_IO_ERRORS_H_

#include <cerrno>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace baton::internal {

// Three codes tell a caller that its fiber was cancelled, that its deadline
// passed or that it closed the socket, and so never stand for a kernel's error.
inline absl::StatusCode CodeOfErrno(int error) {
  if (error == EADDRINUSE) return absl::StatusCode::kAlreadyExists;
  const absl::StatusCode code = absl::ErrnoToStatusCode(error);
  const bool reserved = code == absl::StatusCode::kCancelled ||
                        code == absl::StatusCode::kDeadlineExceeded ||
                        code == absl::StatusCode::kFailedPrecondition;
  return reserved ? absl::StatusCode::kUnavailable : code;
}

// In place of absl::ErrnoToStatus, whose lazily built table looks like a race
// to ThreadSanitizer unless Abseil is instrumented too.
inline absl::Status ErrnoStatus(int error, const char* what) {
  if (error == 0) return absl::OkStatus();
  return absl::Status(
      CodeOfErrno(error),
      absl::StrCat(what, ": ", std::generic_category().message(error)));
}

}  // namespace baton::internal

#endif  // BATON_RUNTIME_IO_ERRORS_H_
