#ifndef BATON_TESTS_SUPPORT_SYSTEM_CALLS_H_
#define BATON_TESTS_SUPPORT_SYSTEM_CALLS_H_

#include <cstdint>

#include "absl/status/status.h"

namespace baton::test {

// From now on counts the system calls of the caller and of the threads that it
// starts, which makes each much slower. Needs no privilege. It cannot be
// undone, so call it in a child (see child.h), once. An error is a reason to
// skip.
absl::Status CountSystemCalls();

// The count so far. Makes none itself.
int64_t SystemCalls();

}  // namespace baton::test

#endif  // BATON_TESTS_SUPPORT_SYSTEM_CALLS_H_
