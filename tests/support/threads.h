// The threads of this process, and the CPUs they may use.

#ifndef BATON_TESTS_SUPPORT_THREADS_H_
#define BATON_TESTS_SUPPORT_THREADS_H_

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

namespace baton::test {

std::vector<pid_t> ThreadIds();

// The value of a line of the thread's /proc status; empty if it has ended.
std::string ThreadStatus(pid_t thread, const std::string& field);

// In rising order; empty if the thread has ended. Thread 0 is the caller.
std::vector<int> CpusOf(pid_t thread = 0);
bool SetCpus(pid_t thread, const std::vector<int>& cpus);

// The thread's time slice in nanoseconds; zero before Linux 6.12.
int64_t KernelSliceOf(pid_t thread);

// How often the process's threads, but for the caller, have gone to sleep.
int64_t SleepsOfOtherThreads();
// And the caller.
int64_t SleepsOfThisThread();

}  // namespace baton::test

#endif  // BATON_TESTS_SUPPORT_THREADS_H_
