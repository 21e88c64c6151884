#include "tests/sharing/ledger.h"

#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <functional>

#include "absl/strings/str_cat.h"

namespace baton::sharing {
namespace {

constexpr uintptr_t kLineSize = 64;
constexpr int kTableBits = 17;

// The compiler's built-in atomics, since std::atomic's functions may be linked
// to copies that have hooks.
constexpr int kRelaxed = __ATOMIC_RELAXED;

// Stores `value` if `cell` is empty, and returns whether it has that value.
template <class T>
bool Occupy(T& cell, T value) {
  T old = __atomic_load_n(&cell, kRelaxed);
  return (old == T{} && __atomic_compare_exchange_n(&cell, &old, value, false,
                                                    kRelaxed, kRelaxed)) ||
         old == value;
}

struct Entry {
  uintptr_t line;
  uint64_t users;   // A bit for each slot.
  uint64_t recent;  // Those since the last write, and its own.
  uint64_t writers;
  int64_t writes;
  const void* code[4];
};

Entry table[1 << kTableBits];
bool counting = false;

Entry& EntryOf(uintptr_t line) {
  const size_t first = line * 0x9e3779b97f4a7c15 >> (64 - kTableBits);
  for (size_t i = first; i < first + 1000; ++i) {
    Entry& entry = table[i % (1 << kTableBits)];
    if (Occupy(entry.line, line)) return entry;
  }
  std::fputs("the ledger of cache lines is full\n", stderr);
  std::abort();
}

}  // namespace

void StartCounting() {
  std::ranges::fill(table, Entry{});
  __atomic_store_n(&counting, true, __ATOMIC_SEQ_CST);
}

std::vector<SharedLine> StopCounting() {
  __atomic_store_n(&counting, false, __ATOMIC_SEQ_CST);
  std::vector<SharedLine> lines;
  for (const Entry& entry : table) {
    if (entry.writes == 0) continue;
    lines.push_back(
        {entry.writes, std::popcount(entry.writers), std::popcount(entry.users),
         std::vector(std::begin(entry.code), std::end(entry.code))});
    std::erase(lines.back().code, nullptr);
  }
  std::ranges::sort(lines, std::greater(), &SharedLine::writes);
  return lines;
}

void NoteAccess(const volatile void* address, size_t size, bool write,
                const void* code) {
  if (!__atomic_load_n(&counting, kRelaxed)) return;
  const int slot = SlotOfCaller();
  if (slot < 0) return;
  const uint64_t own = uint64_t{1} << slot;
  const auto begin = reinterpret_cast<uintptr_t>(address);
  for (uintptr_t line = begin / kLineSize; line * kLineSize < begin + size;
       ++line) {
    Entry& entry = EntryOf(line);
    __atomic_fetch_or(&entry.users, own, kRelaxed);
    __atomic_fetch_or(&entry.recent, own, kRelaxed);
    if (!write || __atomic_exchange_n(&entry.recent, own, kRelaxed) == own) {
      continue;
    }
    __atomic_fetch_or(&entry.writers, own, kRelaxed);
    __atomic_fetch_add(&entry.writes, 1, kRelaxed);
    for (const void*& cell : entry.code) {
      if (Occupy(cell, code)) break;
    }
  }
}

std::string NameWriters(const SharedLine& line) {
  std::string command =
      absl::StrCat("addr2line -Cfips -e /proc/", getpid(), "/exe");
  for (const void* code : line.code) {
    // Less one, to be within the call.
    absl::StrAppend(&command, " ",
                    absl::Hex(reinterpret_cast<uintptr_t>(code) - 1 -
                              _r_debug.r_map->l_addr));
  }
  FILE* pipe = popen(command.c_str(), "r");
  if (pipe == nullptr) return command;
  std::string names;
  for (std::array<char, 4096> row; fgets(row.data(), row.size(), pipe);) {
    absl::StrAppend(&names, "    ", row.data());
  }
  return pclose(pipe) == 0 ? names : command;
}

}  // namespace baton::sharing
