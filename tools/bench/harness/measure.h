// Instruments for the body of a row. None of them calls baton.

#ifndef BATON_TOOLS_BENCH_HARNESS_MEASURE_H_
#define BATON_TOOLS_BENCH_HARNESS_MEASURE_H_

#include <sys/types.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tools/bench/harness/suite.h"

namespace baton::bench {

// The monotonic clock.
int64_t NowNs();

// CPU time of all threads of a process, ended ones included; 0 is the caller.
// Negative if there is no such process.
int64_t ProcessCpuNs(pid_t pid = 0);

// The number on a line of /proc/PID/status, such as "Threads" or "VmRSS", with
// sizes in bytes; 0 is the caller. NaN if it cannot be read.
double ProcessStatus(std::string_view field, pid_t pid = 0);

// Measures the whole process from its construction on.
class Meter {
 public:
  Meter();

  // Gives "time", "cpu", "switches" and, if they are being counted, "syscalls"
  // per operation; and the process's "threads" now and "peak_rss".
  Sample Finish(double operations) const;

 private:
  int64_t switches_;
  double system_calls_;
  int64_t cpu_ns_;
  int64_t start_ns_;
};

// Calls `step`, which returns how many operations it did, for a few
// milliseconds to warm up and then for a few dozen under a Meter; each at least
// once.
Sample Repeat(absl::FunctionRef<int64_t()> step);

// Makes Meters count the system calls of this thread and those it starts from
// now on, which slows them a little. Skip() without the right to trace.
absl::Status CountSystemCalls();

// The value `fraction` of the way through the sorted values, interpolated
// between neighbours. NaN if there are none.
double Percentile(std::vector<double> values, double fraction);

// The CPUs that the calling thread may run on, in order.
std::vector<int> AllowedCpus();

// Confines the calling thread, and what it starts from now on, to one CPU. Ends
// the process if the kernel refuses: the row would not be what it says.
void PinTo(int cpu);
void PinTo(std::span<const int> cpus);  // Or to several.

// Leaves this process an ordinary user's rights over scheduling: root becomes
// nobody, and nobody may raise a priority. Ends the process if it cannot.
void DropPrivileges();

// Gives this process a futex hash as large as the one that baton asks for, on
// kernels that have one a process. Call it before starting threads.
void GrowFutexHash();

// Computes for `spins` dependent multiplications, with no call of any kind.
inline void Spin(int64_t spins) {
  uint64_t state = 1;
  for (int64_t i = 0; i < spins; ++i) {
    state = state * 6364136223846793005U + 1;
    asm volatile("" : "+r"(state));
  }
}

// How many spins take `duration`. The first call calibrates: make it while
// building the suite, so that all contenders do the same work.
int64_t SpinsFor(absl::Duration duration);

// Sleeps in a plain nanosleep, for the whole duration despite signals.
void BlockFor(absl::Duration duration);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_HARNESS_MEASURE_H_
