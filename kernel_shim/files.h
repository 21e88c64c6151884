// File descriptors of baton's own, in a table that is the program's. A program
// may close any of them, as with closefrom, or dup2 over it, and then get the
// same number for a file of its own. So baton marks what it opens, and looks
// for the mark before it closes or writes.
//
// Nothing here is a cancellation point, changes errno, or allocates unless it
// returns a container.

#ifndef BATON_KERNEL_SHIM_FILES_H_
#define BATON_KERNEL_SHIM_FILES_H_

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baton::kernel {

// Moves a new descriptor above 2, since a program that starts with its standard
// streams closed will open them later. Takes and returns a descriptor or a
// negated errno.
int AboveStdio(int fd);

// The same, and marks it.
int Keep(int fd);
// Whether the number still names something that was passed to Keep.
bool IsKept(int fd);
void CloseIfKept(int fd);

// A file or directory of /proc or /sys. One that cannot be opened reads as
// empty.
class KernelFile {
 public:
  explicit KernelFile(const char* path);
  KernelFile(const KernelFile&) = delete;
  KernelFile& operator=(const KernelFile&) = delete;
  ~KernelFile();

  bool is_open() const { return fd_ >= 0; }

  // The front of `buffer`, filled from `offset`.
  std::string_view Read(std::span<char> buffer, size_t offset = 0) const;
  std::string ReadAll() const;

  // The names in a directory.
  std::vector<std::string> List() const;

 private:
  const int fd_;
};

inline std::string ReadKernelFile(const std::string& path) {
  return KernelFile(path.c_str()).ReadAll();
}

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_FILES_H_
