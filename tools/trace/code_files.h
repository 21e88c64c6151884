// The program and libraries that a process runs. They are held open, so they
// can be read when the process has ended, and if they are in a container or
// have been replaced on disk.

#ifndef BATON_TOOLS_TRACE_CODE_FILES_H_
#define BATON_TOOLS_TRACE_CODE_FILES_H_

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "absl/status/status.h"
#include "bpf/trace_types.h"
#include "tools/trace/frames.h"

struct Dwfl;
struct Dwfl_Module;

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

  // Addresses, innermost first, by the files' unwind tables.
  std::vector<uint64_t> Unwind(const baton_snapshot& snapshot);

  // Leaves out the addresses that are in no file.
  std::vector<Frame> Describe(const std::vector<uint64_t>& addresses);

 private:
  Frame FrameAt(uint64_t address);

  Dwfl* const dwfl_;
  std::vector<int> fds_;
  const baton_snapshot* unwinding_ = nullptr;
  std::unordered_set<const Dwfl_Module*> libraries_;
  std::unordered_map<uint64_t, Frame> frames_;  // libdw searches linearly.
};

}  // namespace baton::trace

#endif  // BATON_TOOLS_TRACE_CODE_FILES_H_
