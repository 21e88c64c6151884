// Takes things away from the calling process, for good: call these in a child
// (see child.h), before it has threads. An error says why the machine does not
// allow it, and is a reason to skip.

#ifndef BATON_TESTS_SUPPORT_CONFINE_H_
#define BATON_TESTS_SUPPORT_CONFINE_H_

#include <cerrno>

#include "absl/status/status.h"

namespace baton::test {

// Root becomes a user with no rights and no other process; anyone else stays as
// they are. Bazel's sandbox has only one user: tag the test "no-sandbox".
absl::Status DropPrivileges();

// Drops privileges, and lets the process have `count` threads in all.
absl::Status LimitThreads(int count);

// Drops privileges, and the right to gain or raise a real-time priority.
absl::Status ForbidRealTime();

// Gives the caller a SCHED_* policy, as chrt does. If that is a real-time one,
// its priority is 1 and it is known that it may rise to 2.
absl::Status UsePolicy(int policy);

// Makes the system call of that name fail with `error`, as a container's
// seccomp profile does. Threads and programs started later inherit that.
absl::Status Refuse(const char* system_call, int error = EPERM);

// Gives the process its own mounts, in which /proc is empty.
absl::Status HideProc();

}  // namespace baton::test

#endif  // BATON_TESTS_SUPPORT_CONFINE_H_
