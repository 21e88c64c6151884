// What the process holds, to show that it does not grow.

#ifndef BATON_TESTS_STRESS_RESOURCES_H_
#define BATON_TESTS_STRESS_RESOURCES_H_

#include <sys/types.h>

#include <cstdint>
#include <vector>

namespace baton::stress {

struct Resources {
  int64_t resident_kib = 0;
  int64_t heap_kib = 0;  // Allocated and not freed. Zero under a sanitizer.
  int mappings = 0;
  int fds = 0;         // But for the next.
  int poller_fds = 0;  // Epoll sets, and the eventfds that interrupt them.
  int threads = 0;
};

Resources MeasureResources();

std::vector<pid_t> ListThreads();

}  // namespace baton::stress

#endif  // BATON_TESTS_STRESS_RESOURCES_H_
