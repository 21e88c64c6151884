#include "tools/inspect/target.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernel_shim/files.h"
#include "kernel_shim/text.h"
#include "runtime/observe/memory.h"
#include "runtime/observe/stats.h"
#include "tools/inspect/process.h"

namespace baton::inspect {
namespace {

using internal::Layout;
using internal::ProcessMemory;

constexpr size_t kMostSegments = 64;
constexpr uint64_t kMostNoteBytes = 64 << 10;

// The address of the Layout that a segment of notes points to, or zero.
uint64_t SearchNotes(ProcessMemory& memory, uint64_t begin,
                     const Elf64_Phdr& segment) {
  const uint64_t mask = segment.p_align == 8 ? 7 : 3;
  const uint64_t size = std::min(segment.p_memsz, kMostNoteBytes);
  Elf64_Nhdr note;
  for (uint64_t at = 0; at + sizeof(note) <= size &&
                        memory.Read(begin + at, &note, sizeof(note));) {
    const uint64_t name = at + sizeof(note);
    const uint64_t content = (name + note.n_namesz + mask) & ~mask;
    int32_t distance = 0;
    if (note.n_type == internal::kLayoutNoteType &&
        memory.LoadString(begin + name, sizeof(internal::kLayoutNoteName)) ==
            internal::kLayoutNoteName &&
        memory.Read(begin + content, &distance, sizeof(distance))) {
      return begin + content + distance;
    }
    at = (content + note.n_descsz + mask) & ~mask;
  }
  return 0;
}

// Likewise for the file, if it is ELF, whose first byte is mapped at `base`.
uint64_t SearchFile(ProcessMemory& memory, uint64_t base) {
  Elf64_Ehdr header;
  if (!memory.Read(base, &header, sizeof(header)) ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_ident[EI_CLASS] != ELFCLASS64) {
    return 0;
  }
  std::vector<Elf64_Phdr> segments(
      std::min<size_t>(header.e_phnum, kMostSegments));
  if (!memory.Read(base + header.e_phoff, segments.data(),
                   segments.size() * sizeof(Elf64_Phdr))) {
    return 0;
  }
  const auto first =
      std::ranges::find(segments, Elf64_Word{PT_LOAD}, &Elf64_Phdr::p_type);
  if (first == segments.end()) return 0;
  const uint64_t bias = base - (first->p_vaddr - first->p_offset);
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    const uint64_t layout =
        SearchNotes(memory, bias + segment.p_vaddr, segment);
    if (layout != 0) return layout;
  }
  return 0;
}

}  // namespace

absl::StatusOr<Target> Target::Find(pid_t pid) {
  const auto files = ListCodeFiles(pid);
  if (!files.ok()) return files.status();
  ProcessMemory memory(pid);
  for (const CodeFile& file : *files) {
    const uint64_t address = SearchFile(memory, file.begin);
    if (memory.error() != 0) return AccessError(pid, memory.error());
    if (address == 0) continue;
    const uint64_t version = memory.Load(address, {.size = sizeof(version)});
    Layout layout;
    if (version != Layout::kVersion ||
        !memory.Read(address, &layout, sizeof(layout))) {
      return absl::FailedPreconditionError(
          absl::StrCat("process ", pid, " describes itself in format ", version,
                       " and this command reads format ", Layout::kVersion,
                       "; use the command that came with its baton"));
    }
    return Target(pid, layout);
  }
  return absl::FailedPreconditionError(
      absl::StrCat("process ", pid, " does not use baton"));
}

absl::StatusOr<Stats> Target::ReadStats() const {
  ProcessMemory memory(pid_);
  const Stats stats = internal::ReadStats(layout_, memory);
  if (memory.error() != 0) return AccessError(pid_, memory.error());
  return stats;
}

absl::StatusOr<internal::Dump> Target::ReadDump() const {
  ProcessMemory memory(pid_);
  internal::Dump dump = internal::ReadDump(layout_, memory);
  if (memory.error() != 0) return AccessError(pid_, memory.error());
  return dump;
}

void Target::TranslateThreadIds(internal::Dump& dump) const {
  if (InnermostId(pid_) == pid_) return;
  std::unordered_map<uint32_t, uint32_t> outer_of;
  for (const pid_t outer : ListIds(absl::StrCat("/proc/", pid_, "/task"))) {
    outer_of[InnermostId(outer)] = outer;
  }
  for (internal::DumpEntry& entry : dump.entries) {
    if (entry.tid != 0) entry.tid = outer_of[entry.tid];
    if (entry.holder.tid != 0) entry.holder.tid = outer_of[entry.holder.tid];
  }
}

void Target::CheckLooseFibers(internal::Dump& dump) const {
  for (internal::DumpEntry& entry : dump.entries) {
    if (entry.state != "retaken") continue;
    const std::string status = kernel::ReadKernelFile(
        absl::StrCat("/proc/", pid_, "/task/", entry.tid, "/status"));
    if (const auto state = kernel::StatusField(status, "State")) {
      entry.detail = *state == "R"                    ? "computing"
                     : *state == "S" || *state == "D" ? "blocked"
                                                      : entry.detail;
    }
  }
}

}  // namespace baton::inspect
