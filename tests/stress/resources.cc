#include "tests/stress/resources.h"

#include <dirent.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <system_error>

#include "tests/stress/check.h"

namespace baton::stress {
namespace {

std::vector<int> ListNumbers(const char* path) {
  DIR* directory = opendir(path);
  STRESS_CHECK(directory != nullptr);
  std::vector<int> numbers;
  while (const dirent* entry = readdir(directory)) {
    if (entry->d_name[0] != '.') numbers.push_back(std::atoi(entry->d_name));
  }
  closedir(directory);
  return numbers;
}

}  // namespace

std::vector<pid_t> ListThreads() { return ListNumbers("/proc/self/task"); }

Resources MeasureResources() {
  Resources now;
  for (const int fd : ListNumbers("/proc/self/fd")) {
    std::error_code closed;
    const std::string file = std::filesystem::read_symlink(
        "/proc/self/fd/" + std::to_string(fd), closed);
    if (closed) continue;
    ++(file.starts_with("anon_inode:[event") ? now.poller_fds : now.fds);
  }
  now.threads = static_cast<int>(ListThreads().size());

  const struct mallinfo2 heap = mallinfo2();
  now.heap_kib = static_cast<int64_t>((heap.uordblks + heap.hblkhd) / 1024);

  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  now.resident_kib = resident_pages * getpagesize() / 1024;

  std::ifstream maps("/proc/self/maps");
  now.mappings = static_cast<int>(
      std::count(std::istreambuf_iterator<char>(maps), {}, '\n'));
  return now;
}

}  // namespace baton::stress
