#include "kernel_shim/proc.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <string_view>

#include "kernel_shim/clock.h"
#include "kernel_shim/syscall.h"
#include "kernel_shim/text.h"

namespace baton::kernel {
namespace {

constexpr char kTasks[] = "/proc/self/task/";

std::array<char, 64> TaskPath(pid_t tid, std::string_view file) {
  std::array<char, 64> path = {};
  char* end = std::copy_n(kTasks, sizeof kTasks - 1, path.data());
  end = std::to_chars(end, end + 11, tid).ptr;
  *end++ = '/';
  std::copy(file.begin(), file.end(), end);
  return path;
}

std::string_view ReadTaskFile(pid_t tid, std::string_view file,
                              std::span<char> buffer) {
  return KernelFile(TaskPath(tid, file).data()).Read(buffer);
}

}  // namespace

std::optional<ThreadProbe::Sample> ThreadProbe::Read(pid_t tid) {
  // An open file goes on naming a thread that has ended, even if its id is
  // reused, so a failure is worth a second try.
  if (file_ && tid == tid_) {
    if (const std::optional<Sample> sample = ReadOpenFile()) return sample;
  }
  tid_ = tid;
  file_.emplace(TaskPath(tid, "status").data());
  return ReadOpenFile();
}

std::optional<ThreadProbe::Sample> ThreadProbe::ReadOpenFile() const {
  char buffer[4096];
  std::string_view text = file_->Read(buffer);
  const std::optional<std::string_view> state = StatusField(text, "State");
  if (!state) return std::nullopt;
  const bool runnable = *state == "R";

  // One read is enough unless the user is in hundreds of groups.
  constexpr size_t kOverlap = 64;
  for (size_t offset = 0;; text = file_->Read(buffer, offset)) {
    const std::optional<int64_t> switches =
        ParseCount(StatusField(text, "voluntary_ctxt_switches").value_or(""));
    if (switches) return Sample{runnable, static_cast<uint64_t>(*switches)};
    if (text.size() < sizeof buffer) return std::nullopt;
    offset += sizeof buffer - kOverlap;
  }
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
  for (const std::string& name : KernelFile(kTasks).List()) {
    if (const std::optional<int64_t> tid = ParseCount(name)) {
      threads.push_back(static_cast<pid_t>(*tid));
    }
  }
  return threads;
}

std::string ThreadName(pid_t tid) {
  char buffer[64];
  std::string_view name = ReadTaskFile(tid, "comm", buffer);
  if (name.ends_with('\n')) name.remove_suffix(1);
  return std::string(name);
}

bool SetThreadName(pid_t tid, const std::string& name) {
  const int fd = Keep(static_cast<int>(Syscall(SYS_openat, AT_FDCWD,
                                               TaskPath(tid, "comm").data(),
                                               O_WRONLY | O_CLOEXEC)));
  if (fd < 0) return false;
  const bool written = Syscall(SYS_write, fd, name.data(), name.size()) >= 0;
  CloseIfKept(fd);
  return written;
}

std::vector<int64_t> CpuBusyTimes() {
  const int64_t tick = kNanosPerSecond / sysconf(_SC_CLK_TCK);
  std::vector<int64_t> times = ParseBusyTicks(ReadKernelFile("/proc/stat"));
  for (int64_t& time : times) time = std::min(time, kNever / tick) * tick;
  return times;
}

}  // namespace baton::kernel
