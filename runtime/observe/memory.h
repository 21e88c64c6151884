// Ways to read a scheduler's state while it runs, without its locks.

#ifndef BATON_RUNTIME_OBSERVE_MEMORY_H_
#define BATON_RUNTIME_OBSERVE_MEMORY_H_

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "runtime/observe/layout.h"

namespace baton::internal {

class Memory {
 public:
  virtual ~Memory() = default;

  // A field of the struct at `base`, or zero if it cannot be read.
  virtual uint64_t Load(uint64_t base, Field field) = 0;
};

// The memory of any process that this one could ptrace, itself included. No
// address can make it fault. It keeps the last block that it read, so use a new
// one for each snapshot.
class ProcessMemory final : public Memory {
 public:
  explicit ProcessMemory(pid_t pid) : pid_(pid) {}

  uint64_t Load(uint64_t base, Field field) override;

  // Up to a NUL, `limit` bytes or unreadable memory.
  std::string LoadString(uint64_t address, size_t limit);

  // All of the bytes, or false.
  bool Read(uint64_t address, void* into, size_t size);

  // Nonzero once the process has proved to be gone or out of bounds: an errno.
  int error() const { return error_; }

 private:
  static constexpr size_t kBlock = 256;  // Divides every page size.

  const pid_t pid_;
  int error_ = 0;
  uint64_t block_address_ = 1;  // None.
  std::array<char, kBlock> block_ = {};
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_OBSERVE_MEMORY_H_
