// Runs a command so that a tracer misses none of its events.
//
// Where baton's probes are is known only after every exec and library load,
// and the first of them fires only after baton has created a thread. So the
// command runs under ptrace until it creates its first, and is held there.

#ifndef BATON_TOOLS_TRACE_LAUNCH_H_
#define BATON_TOOLS_TRACE_LAUNCH_H_

#include <signal.h>
#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace baton::trace {

class Launch {
 public:
  Launch() = default;
  // Ends the command, by SIGTERM and then SIGKILL, unless it is left running.
  ~Launch();
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

  // Makes the process, which waits for Release. It gets `signal_mask`, and
  // `output` as its standard output.
  absl::Status Fork(const std::vector<std::string>& command,
                    const sigset_t& signal_mask, int output);
  void Release();

  // Deals with what the command has done since the last call, without waiting.
  // Calls `at_first_thread` while it is held there.
  absl::Status Poll(absl::FunctionRef<absl::Status()> at_first_thread);

  void LeaveRunning() { pid_ = -1; }

  pid_t pid() const { return pid_; }
  bool ended() const { return wait_status_.has_value(); }
  // An error if the command has ended in any way but exit status 0.
  absl::Status Outcome() const;

 private:
  std::string name_;
  pid_t pid_ = -1;
  int gate_ = -1;
  std::optional<int> wait_status_;
};

}  // namespace baton::trace

#endif  // BATON_TOOLS_TRACE_LAUNCH_H_
