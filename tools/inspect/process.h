// What /proc says of another process.

#ifndef BATON_TOOLS_INSPECT_PROCESS_H_
#define BATON_TOOLS_INSPECT_PROCESS_H_

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace baton::inspect {

// A program or library, by the mapping that holds its first byte.
struct CodeFile {
  uint64_t begin = 0;
  uint64_t end = 0;
  std::string path;  // As the process sees it.
};

// Data files are left out: reading one could wait for a disk or a network.
absl::StatusOr<std::vector<CodeFile>> ListCodeFiles(pid_t pid);

// The processes in /proc, or the threads in /proc/PID/task.
std::vector<pid_t> ListIds(const std::string& directory);

// The id by which a process or thread is known in its own pid namespace, or 0.
pid_t InnermostId(pid_t id);

// Explains the `error` with which the kernel refused a look into a process.
absl::Status AccessError(pid_t pid, int error);

}  // namespace baton::inspect

#endif  // BATON_TOOLS_INSPECT_PROCESS_H_
