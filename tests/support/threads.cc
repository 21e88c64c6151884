#include "tests/support/threads.h"

#include <dirent.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>

namespace baton::test {

std::vector<pid_t> ThreadIds() {
  std::vector<pid_t> ids;
  DIR* tasks = opendir("/proc/self/task");
  while (const dirent* entry = readdir(tasks)) {
    if (entry->d_name[0] != '.') ids.push_back(std::atoi(entry->d_name));
  }
  closedir(tasks);
  return ids;
}

std::string ThreadStatus(pid_t thread, const std::string& field) {
  std::ifstream status("/proc/self/task/" + std::to_string(thread) + "/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field + ":\t")) return line.substr(field.size() + 2);
  }
  return "";
}

std::vector<int> CpusOf(pid_t thread) {
  std::vector<int> cpus;
  cpu_set_t set;
  if (sched_getaffinity(thread, sizeof(set), &set) != 0) return cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

bool SetCpus(pid_t thread, const std::vector<int>& cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  return sched_setaffinity(thread, sizeof(set), &set) == 0;
}

int64_t KernelSliceOf(pid_t thread) {
  // The kernel's struct sched_attr, in which the slice is `sched_runtime`.
  std::array<int64_t, 6> attributes = {};
  syscall(SYS_sched_getattr, thread, attributes.data(), sizeof(attributes), 0);
  return attributes[3];
}

int64_t SleepsOfThisThread() {
  rusage mine;
  getrusage(RUSAGE_THREAD, &mine);
  return mine.ru_nvcsw;
}

int64_t SleepsOfOtherThreads() {
  rusage all;
  getrusage(RUSAGE_SELF, &all);
  return all.ru_nvcsw - SleepsOfThisThread();
}

}  // namespace baton::test
