#include "kernel_shim/proc.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <string_view>

#include "kernel_shim/clock.h"
#include "kernel_shim/syscall.h"
#include "kernel_shim/text.h"

namespace baton::kernel {
namespace {

constexpr char kTasks[] = "/proc/self/task/";

// Files are used through raw system calls: libc's are cancellation points, and
// a sanitizer's versions allocate. Negative on failure.
int OpenTaskFile(pid_t tid, std::string_view file, int flags) {
  char path[64] = {};
  char* end = std::copy_n(kTasks, sizeof kTasks - 1, path);
  end = std::to_chars(end, end + 11, tid).ptr;
  *end++ = '/';
  std::copy(file.begin(), file.end(), end);
  return static_cast<int>(
      Syscall(SYS_openat, AT_FDCWD, &path[0], flags | O_CLOEXEC));
}

template <size_t kSize>
std::string_view ReadAt(int fd, size_t offset, char (&buffer)[kSize]) {
  const intptr_t size = Syscall(SYS_pread64, fd, &buffer[0], kSize, offset);
  return {buffer, static_cast<size_t>(std::max<intptr_t>(size, 0))};
}

template <size_t kSize>
std::string_view ReadTaskFile(pid_t tid, std::string_view file,
                              char (&buffer)[kSize]) {
  const int fd = OpenTaskFile(tid, file, O_RDONLY);
  if (fd < 0) return {};
  const std::string_view text = ReadAt(fd, 0, buffer);
  Syscall(SYS_close, fd);
  return text;
}

}  // namespace

std::optional<ThreadProbe::Sample> ThreadProbe::Read(pid_t tid) {
  // An open file goes on naming a thread that has ended, even if its id is
  // reused, so a failure is worth a second try.
  if (fd_ >= 0 && tid == tid_) {
    if (const std::optional<Sample> sample = ReadOpenFile()) return sample;
  }
  Close();
  tid_ = tid;
  fd_ = OpenTaskFile(tid, "status", O_RDONLY);
  return fd_ >= 0 ? ReadOpenFile() : std::nullopt;
}

std::optional<ThreadProbe::Sample> ThreadProbe::ReadOpenFile() const {
  char buffer[4096];
  std::string_view text = ReadAt(fd_, 0, buffer);
  const std::optional<std::string_view> state = StatusField(text, "State");
  if (!state) return std::nullopt;
  const bool runnable = *state == "R";

  // One read is enough unless the user is in hundreds of groups.
  constexpr size_t kOverlap = 64;
  for (size_t offset = 0;; text = ReadAt(fd_, offset, buffer)) {
    const std::optional<int64_t> switches =
        ParseCount(StatusField(text, "voluntary_ctxt_switches").value_or(""));
    if (switches) return Sample{runnable, static_cast<uint64_t>(*switches)};
    if (text.size() < sizeof buffer) return std::nullopt;
    offset += sizeof buffer - kOverlap;
  }
}

void ThreadProbe::Close() {
  if (fd_ >= 0) Syscall(SYS_close, fd_);
  fd_ = -1;
}

std::optional<bool> IsRunnable(pid_t tid) {
  // The state follows the name, which may itself hold spaces and brackets.
  char buffer[64];
  const std::string_view stat = ReadTaskFile(tid, "stat", buffer);
  const size_t name_end = stat.rfind(") ");
  if (name_end == std::string_view::npos) return std::nullopt;
  return stat.substr(name_end).starts_with(") R");
}

int LastCpu(pid_t tid) {
  char buffer[1280];
  return ParseLastCpu(ReadTaskFile(tid, "stat", buffer)).value_or(-1);
}

int ThreadCount() {
  // A directory has two links, and one for each directory in it.
  struct stat status;
  if (stat(kTasks, &status) != 0) return 0;
  return std::max(static_cast<int>(status.st_nlink) - 2, 0);
}

std::vector<pid_t> ListThreads() {
  std::vector<pid_t> threads;
  DIR* const directory = opendir(kTasks);
  if (directory == nullptr) return threads;
  while (const dirent* entry = readdir(directory)) {
    if (const std::optional<int64_t> tid = ParseCount(entry->d_name)) {
      threads.push_back(static_cast<pid_t>(*tid));
    }
  }
  closedir(directory);
  return threads;
}

std::string ThreadName(pid_t tid) {
  char buffer[64];
  std::string_view name = ReadTaskFile(tid, "comm", buffer);
  if (name.ends_with('\n')) name.remove_suffix(1);
  return std::string(name);
}

bool SetThreadName(pid_t tid, const std::string& name) {
  const int fd = OpenTaskFile(tid, "comm", O_WRONLY);
  if (fd < 0) return false;
  const bool written = Syscall(SYS_write, fd, name.data(), name.size()) >= 0;
  Syscall(SYS_close, fd);
  return written;
}

std::vector<int64_t> CpuBusyTimes() {
  const int64_t tick = kNanosPerSecond / sysconf(_SC_CLK_TCK);
  std::vector<int64_t> times = ParseBusyTicks(ReadKernelFile("/proc/stat"));
  for (int64_t& time : times) time = std::min(time, kNever / tick) * tick;
  return times;
}

}  // namespace baton::kernel
