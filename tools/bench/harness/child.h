// Child processes that cannot outlive the benchmark.

#ifndef BATON_TOOLS_BENCH_HARNESS_CHILD_H_
#define BATON_TOOLS_BENCH_HARNESS_CHILD_H_

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tools/bench/harness/suite.h"

namespace baton::bench {

// A forked process whose standard output is a pipe to this object. It is killed
// when the object is destroyed or the thread that started it ends.
class Child {
 public:
  // Runs `body` in the child, which exits with what it returns. The caller must
  // have only one thread.
  static absl::StatusOr<Child> Start(const std::function<int()>& body);

  Child(Child&& other) noexcept;
  Child& operator=(Child&&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }

  // Gives the next line of output, without its newline. If the output ends
  // first, the error says how the child ended.
  absl::StatusOr<std::string> ReadLine(absl::Duration timeout);

  // Waits for the child to exit with status 0, and gives its unread output.
  absl::StatusOr<std::string> Finish(absl::Duration timeout);

 private:
  Child(pid_t pid, int output) : pid_(pid), output_(output) {}

  // Appends to `unread_`. False at the end of the output.
  absl::StatusOr<bool> ReadMore(int64_t deadline_ns);
  absl::Status AwaitExit(int64_t deadline_ns);

  pid_t pid_;  // -1 once reaped.
  int output_;
  std::string unread_;
};

// Replaces this process with a program, looked up on PATH. If it cannot, says
// why on standard error and returns an exit status, for use as a child's body.
int Exec(std::vector<std::string> arguments);

// Starts a process that spins on `cpu`, and waits until it does.
absl::StatusOr<Child> StartBusyProcess(int cpu);

// Takes a sample in a child. A crash or a timeout is an error that names it.
absl::StatusOr<Sample> SampleInChild(const Row::Run& run,
                                     absl::Duration timeout);

// Reads lines of the form "KEY VALUE".
absl::StatusOr<Sample> ParseSample(const std::string& text);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_HARNESS_CHILD_H_
