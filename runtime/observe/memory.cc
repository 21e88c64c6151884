#include "runtime/observe/memory.h"

#include <sys/uio.h>

#include <bit>
#include <cerrno>
#include <cstring>

namespace baton::internal {

static_assert(std::endian::native == std::endian::little);

uint64_t ProcessMemory::Load(uint64_t base, Field field) {
  const uint64_t address = base + field.offset;
  const size_t within = address % kBlock;
  uint64_t value = 0;
  if (field.size > sizeof(value) || within + field.size > kBlock) return 0;
  if (block_address_ != address - within) {
    block_address_ = address - within;
    if (!Read(block_address_, block_.data(), kBlock)) block_.fill(0);
  }
  std::memcpy(&value, block_.data() + within, field.size);
  return value;
}

std::string ProcessMemory::LoadString(uint64_t address, size_t limit) {
  std::string text;
  while (address != 0 && text.size() < limit) {
    const uint64_t byte = Load(address + text.size(), {.size = 1});
    if (byte == 0) break;
    text += static_cast<char>(byte);
  }
  return text;
}

bool ProcessMemory::Read(uint64_t address, void* into, size_t size) {
  const iovec local = {into, size};
  const iovec remote = {reinterpret_cast<void*>(address), size};
  const ssize_t copied = process_vm_readv(pid_, &local, 1, &remote, 1, 0);
  if (copied < 0 && errno != EFAULT) error_ = errno;
  return copied == static_cast<ssize_t>(size);
}

}  // namespace baton::internal
