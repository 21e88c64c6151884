// Judges what is going on now, by watching /proc and the cgroup's files for a
// moment. None of it needs a right to the process.

#ifndef BATON_TOOLS_DOCTOR_RUNNING_H_
#define BATON_TOOLS_DOCTOR_RUNNING_H_

#include <sys/types.h>

#include <vector>

#include "absl/status/statusor.h"
#include "tools/doctor/checks.h"

namespace baton::doctor {

// Its policy, quota, throttling, neighbours and pins. Takes a second.
absl::StatusOr<std::vector<Finding>> ExamineProcess(pid_t pid);

// Whether other processes keep the caller's CPUs busy. Takes a fifth of that.
Finding CheckOwnNeighbours();

}  // namespace baton::doctor

#endif  // BATON_TOOLS_DOCTOR_RUNNING_H_
