#include "tests/fuzz/fake_process.h"

#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "runtime/core/worker.h"
#include "runtime/observe/layout.h"

namespace baton::fuzz {
namespace {

using internal::Field;
using internal::Layout;

constexpr uintptr_t kBase = 0x200000;
constexpr size_t kMappedSize = 4096;

// Any of the scheduler's structs: each field is a word, in the Layout's order.
using Record = uint64_t[10];

struct Image {
  Elf64_Ehdr header;
  Elf64_Phdr segments[2];
  Elf64_Nhdr note;
  char note_name[8];
  int32_t note_content;
  Layout layout;
  Record runtime, slot, worker, parent, child;
  char name[8];
};

template <class Fields>
void NumberFields(Fields& fields) {
  Field words[sizeof fields / sizeof(Field)];
  static_assert(sizeof words <= sizeof(Record));
  uint32_t index = 0;
  for (Field& word : words) word = Field{.size = 8}[index++];
  std::memcpy(static_cast<void*>(&fields), words, sizeof words);
}

void Set(Record& record, Field field, uint64_t value) {
  record[field.offset / 8] = value;
}

}  // namespace

std::string FakeProgram() {
  constexpr size_t kNote = offsetof(Image, note);
  Image image = {
      .header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
                 .e_phoff = offsetof(Image, segments),
                 .e_phnum = 2},
      .segments = {{.p_type = PT_LOAD},
                   {.p_type = PT_NOTE,
                    .p_vaddr = kNote,
                    .p_memsz = offsetof(Image, layout) - kNote}},
      .note = {sizeof internal::kLayoutNoteName, 4, internal::kLayoutNoteType},
      .note_name = "baton",
      .note_content = offsetof(Image, layout) - offsetof(Image, note_content),
      .name = "fiber"};

  Layout& layout = image.layout;
  layout.version = Layout::kVersion;
  layout.runtime_address =
      reinterpret_cast<void*>(kBase + offsetof(Image, runtime));
  NumberFields(layout.runtime);
  NumberFields(layout.slot);
  NumberFields(layout.counters);
  NumberFields(layout.worker);
  NumberFields(layout.node);
  NumberFields(layout.service);

  constexpr uint64_t kParent = kBase + offsetof(Image, parent);
  constexpr uint64_t kChild = kBase + offsetof(Image, child);
  Set(image.runtime, layout.runtime.slot_count, 1);
  Set(image.runtime, layout.runtime.all_slots, kBase + offsetof(Image, slot));
  Set(image.runtime, layout.runtime.workers, kBase + offsetof(Image, worker));
  Set(image.worker, layout.worker.job, kParent);
  Set(image.worker, layout.worker.tid, 7);
  Set(image.worker, layout.worker.state,
      static_cast<uint64_t>(internal::FiberState::kWaiting));
  Set(image.parent, layout.node.id, 1);
  Set(image.parent, layout.node.name, kBase + offsetof(Image, name));
  Set(image.parent, layout.node.first_child, kChild);
  Set(image.child, layout.node.id, 2);
  Set(image.child, layout.node.unfinished, 1);
  Set(image.child, layout.node.parent, kParent);
  Set(image.child, layout.node.next_sibling, kChild);
  return {reinterpret_cast<const char*>(&image), sizeof image};
}

void MapProgram(std::string_view image) {
  static const int fd = [] {
    const int file = memfd_create("program", MFD_CLOEXEC);
    if (mmap(reinterpret_cast<void*>(kBase), kMappedSize, PROT_READ | PROT_EXEC,
             MAP_SHARED | MAP_FIXED_NOREPLACE, file, 0) == MAP_FAILED) {
      std::perror("cannot map the fake program");
      std::abort();
    }
    return file;
  }();
  std::string page(image);
  page.resize(kMappedSize);
  // Reading 1,024 slots takes over 100,000 system calls, and most wrong counts
  // are that large. So the fields that count them are narrowed.
  page.replace(offsetof(Image, layout.runtime.slots_created.size), 4, 4, '\0');
  page.replace(offsetof(Image, layout.runtime.slot_count.size), 4, "\1\0\0\0",
               4);
  if (pwrite(fd, page.data(), page.size(), 0) < 0) std::abort();
}

}  // namespace baton::fuzz
