// The program and libraries that a process runs. They are held open, so they
// can be read when the process has ended, and if they are in a container or
// have been replaced on disk.

#ifndef BATON_TOOLS_TRACE_CODE_FILES_H_
#define BATON_TOOLS_TRACE_CODE_FILES_H_

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/status/status.h"
#include "bpf/recording.h"

struct Dwfl;

namespace baton::trace {

class CodeFiles {
 public:
  CodeFiles();
  ~CodeFiles();
  CodeFiles(const CodeFiles&) = delete;
  CodeFiles& operator=(const CodeFiles&) = delete;

  // Opens the files that the process has mapped now. Call it once.
  absl::Status Open(pid_t pid);

  // Paths by which this process can open them.
  std::vector<std::string> Paths() const;

  // The functions on a culprit's stack, innermost first. One without a symbol
  // is FILE+OFFSET.
  std::vector<std::string> Backtrace(const Culprit& culprit);

 private:
  std::vector<uint64_t> Unwind(const baton_snapshot& snapshot);
  std::vector<std::string> Describe(const std::vector<uint64_t>& frames);

  Dwfl* const dwfl_;
  std::vector<int> fds_;
  const baton_snapshot* unwinding_ = nullptr;
  std::unordered_map<uint64_t, std::string> names_;  // libdw searches linearly.
};

}  // namespace baton::trace

#endif  // BATON_TOOLS_TRACE_CODE_FILES_H_
