// Makes one allocation or system call of the process fail. Link it, and use it
// in a child (see tests/support/child.h).

#ifndef BATON_TESTS_COMPAT_FAULTS_H_
#define BATON_TESTS_COMPAT_FAULTS_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"

namespace baton::test {

// Those of operator new.
inline constexpr char kAllocations[] = "allocation";
// Those that baton makes and that a kernel can refuse, clone among them.
inline constexpr char kSystemCalls[] = "system call";

// Call it before kSystemCalls are to fail, and before the threads that make
// them start. An error is a reason to skip.
absl::Status InterceptSystemCalls();

// From now on, on any thread, `count` of the `kind` fail after `skip` have not.
// The start of a system call's name is a kind too.
void Fail(const char* kind, int64_t skip, int64_t count = 1);

// What failed last, or null if nothing has.
const char* LastFault();
int64_t FaultCount();
void StopFailing();

// Blocks from operator new that are not yet deleted.
int64_t LiveAllocations();

}  // namespace baton::test

#endif  // BATON_TESTS_COMPAT_FAULTS_H_
