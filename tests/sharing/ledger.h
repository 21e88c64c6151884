// Counts *shared writes*: those to a cache line that another slot has read or
// written since this one last wrote it. Each would take the line from another
// CPU's cache.

#ifndef BATON_TESTS_SHARING_LEDGER_H_
#define BATON_TESTS_SHARING_LEDGER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace baton::sharing {

struct SharedLine {
  int64_t writes = 0;             // Only the shared ones, here and below.
  int writers = 0;                // Slots,
  int users = 0;                  // and with those that only read.
  std::vector<const void*> code;  // Some of the instructions that wrote it.
};

// Once nothing else is going on, forgets everything and begins to count.
void StartCounting();
// The most written first.
std::vector<SharedLine> StopCounting();

// For the hooks. `code` is their return address.
void NoteAccess(const volatile void* address, size_t size, bool write,
                const void* code);

// The functions and source lines of the writers, from addr2line.
std::string NameWriters(const SharedLine& line);

// The caller's slot, below 64; or -1, and its accesses are left out. The
// program defines this, without hooks.
int SlotOfCaller();

}  // namespace baton::sharing

#endif  // BATON_TESTS_SHARING_LEDGER_H_
