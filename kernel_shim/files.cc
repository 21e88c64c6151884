#include "kernel_shim/files.h"

#include <dirent.h>
#include <fcntl.h>

#include <algorithm>
#include <csignal>
#include <cstdint>

#include "kernel_shim/syscall.h"

namespace baton::kernel {
namespace {

// The marks are settings that have no effect, and that no program would choose.
// One is the signal for O_ASYNC, which is off. The other can be set by open
// itself: flags for writing, on a file that is only read.
constexpr int kKeptMark = SIGSTOP;
constexpr int kReadingMark = O_RDONLY | O_APPEND | O_DSYNC;

}  // namespace

int AboveStdio(int fd) {
  if (fd < 0 || fd > STDERR_FILENO) return fd;
  const auto moved = Syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  Syscall(SYS_close, fd);
  return static_cast<int>(moved);
}

int Keep(int fd) {
  fd = AboveStdio(fd);
  if (fd < 0) return fd;
  const auto result = Syscall(SYS_fcntl, fd, F_SETSIG, kKeptMark);
  if (result == 0) return fd;
  Syscall(SYS_close, fd);
  return static_cast<int>(result);
}

bool IsKept(int fd) { return Syscall(SYS_fcntl, fd, F_GETSIG) == kKeptMark; }

void CloseIfKept(int fd) {
  if (IsKept(fd)) Syscall(SYS_close, fd);
}

KernelFile::KernelFile(const char* path)
    : fd_(AboveStdio(static_cast<int>(
          Syscall(SYS_openat, AT_FDCWD, path, kReadingMark | O_CLOEXEC)))) {}

KernelFile::~KernelFile() {
  if (!is_open()) return;
  const intptr_t flags = Syscall(SYS_fcntl, fd_, F_GETFL);
  if (flags < 0 ? flags != -EBADF
                : (flags & (O_ACCMODE | kReadingMark)) == kReadingMark) {
    Syscall(SYS_close, fd_);
  }
}

// pread, which takes nothing from a pipe or socket that has got the number.
std::string_view KernelFile::Read(std::span<char> buffer, size_t offset) const {
  if (!is_open()) return {};
  const intptr_t size =
      Syscall(SYS_pread64, fd_, buffer.data(), buffer.size(), offset);
  return {buffer.data(), static_cast<size_t>(std::max<intptr_t>(size, 0))};
}

std::string KernelFile::ReadAll() const {
  std::string text;
  for (char buffer[4096];;) {
    const std::string_view part = Read(buffer, text.size());
    if (part.empty()) return text;
    text += part;
  }
}

std::vector<std::string> KernelFile::List() const {
  std::vector<std::string> names;
  alignas(dirent64) char buffer[8192];
  while (is_open()) {
    const intptr_t size =
        Syscall(SYS_getdents64, fd_, &buffer[0], sizeof buffer);
    if (size <= 0) break;
    for (const char* at = buffer; at < buffer + size;
         at += reinterpret_cast<const dirent64*>(at)->d_reclen) {
      names.emplace_back(at + offsetof(dirent64, d_name));
    }
  }
  return names;
}

}  // namespace baton::kernel
