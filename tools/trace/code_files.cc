#include "tools/trace/code_files.h"

#include <cxxabi.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <gelf.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tools/inspect/process.h"

namespace baton::trace {
namespace {

constexpr size_t kMostFrames = 64;

std::string PathOf(int fd) { return absl::StrCat("/proc/self/fd/", fd); }

// The traced process chose the path, and opening a device or a pipe has
// effects.
int OpenIfRegular(const std::string& path) {
  const int handle = open(path.c_str(), O_PATH | O_CLOEXEC);
  if (handle < 0) return -1;
  struct stat info;
  const int fd = fstat(handle, &info) == 0 && S_ISREG(info.st_mode)
                     ? open(PathOf(handle).c_str(), O_RDONLY | O_CLOEXEC)
                     : -1;
  close(handle);
  return fd;
}

int OpenMapped(pid_t pid, const inspect::CodeFile& file) {
  const std::string process = absl::StrCat("/proc/", pid);
  const int fd = OpenIfRegular(absl::StrCat(
      process, "/map_files/", absl::Hex(file.begin), "-", absl::Hex(file.end)));
  // map_files is exact, but needs more rights.
  return fd >= 0 ? fd : OpenIfRegular(process + "/root" + file.path);
}

// libdw's own search for debug files may go to the network.
constexpr Dwfl_Callbacks kNoOtherFiles = {
    .find_debuginfo = [](Dwfl_Module*, void**, const char*, Dwarf_Addr,
                         const char*, const char*, GElf_Word,
                         char**) { return -1; }};

// Shows libdw a process of one thread. Its argument points to a pointer to the
// snapshot.
const baton_snapshot& SnapshotAt(void* argument) {
  return **static_cast<const baton_snapshot**>(argument);
}

constexpr Dwfl_Thread_Callbacks kSnapshotAsThread = {
    .next_thread = [](Dwfl*, void*, void**) { return pid_t{0}; },
    .get_thread =
        [](Dwfl*, pid_t, void* argument, void** thread_argument) {
          *thread_argument = argument;
          return true;
        },
    .memory_read =
        [](Dwfl*, Dwarf_Addr address, Dwarf_Word* word, void* argument) {
          const baton_snapshot& snapshot = SnapshotAt(argument);
          const uint64_t offset = address - snapshot.sp;
          // Below the stack pointer lie registers that are restored already.
          if (address < snapshot.sp) {
            *word = snapshot.fp;
            return true;
          }
          if (offset > sizeof(snapshot.memory) - sizeof(*word)) return false;
          std::memcpy(word, snapshot.memory + offset, sizeof(*word));
          return true;
        },
    .set_initial_registers =
        []([[maybe_unused]] Dwfl_Thread* thread,
           [[maybe_unused]] void* argument) {
#ifdef __x86_64__
          const baton_snapshot& snapshot = SnapshotAt(argument);
          const Dwarf_Word rbp_and_rsp[] = {snapshot.fp, snapshot.sp};
          dwfl_thread_state_register_pc(thread, snapshot.pc);
          return dwfl_thread_state_registers(thread, 6, 2, rbp_and_rsp);
#else
          return false;
#endif
        }};

std::string Demangled(std::string symbol) {
  symbol.resize(std::min(symbol.size(), symbol.find('@')));  // Its version.
  if (!symbol.starts_with("_Z")) return symbol;
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr),
      std::free);
  return name != nullptr ? name.get() : symbol;
}

// The start of the function that holds `address`, from the sorted table in
// .eh_frame_hdr, which stripping leaves. Failing that, `address` itself.
uint64_t FunctionStart(Dwfl_Module* module, uint64_t address) {
  GElf_Addr bias = 0;
  Elf* const elf = dwfl_module_getelf(module, &bias);
  size_t size = 0;
  const char* const file = elf_rawfile(elf, &size);
  GElf_Phdr segment;
  for (int i = 0; file != nullptr && gelf_getphdr(elf, i, &segment); ++i) {
    // Version 1, and the encodings that every linker uses: 32-bit offsets.
    constexpr char kHeader[] = {1, 0x1b, 0x03, 0x3b};
    constexpr size_t kTable = 12;
    if (segment.p_type != PT_GNU_EH_FRAME || segment.p_offset > size ||
        segment.p_filesz > size - segment.p_offset ||
        segment.p_filesz < kTable ||
        std::memcmp(file + segment.p_offset, kHeader, sizeof(kHeader)) != 0) {
      continue;
    }
    const auto start_of = [&](size_t row) {
      int32_t offset;
      std::memcpy(&offset, file + segment.p_offset + kTable + 8 * row,
                  sizeof(offset));
      return bias + segment.p_vaddr + offset;
    };
    size_t low = 0;
    for (size_t high = (segment.p_filesz - kTable) / 8; low < high;) {
      const size_t middle = (low + high) / 2;
      start_of(middle) <= address ? low = middle + 1 : high = middle;
    }
    if (low != 0) return start_of(low - 1);
  }
  return address;
}

bool IsInstalledLibrary(const std::string& path) {
  return absl::StrContains(path.substr(path.rfind('/') + 1), ".so") &&
         (absl::StrContains(path, "/lib/") ||
          absl::StrContains(path, "/lib64/"));
}

}  // namespace

CodeFiles::CodeFiles() : dwfl_(dwfl_begin(&kNoOtherFiles)) {}

CodeFiles::~CodeFiles() {
  dwfl_end(dwfl_);
  std::ranges::for_each(fds_, close);
}

absl::Status CodeFiles::Open(pid_t pid) {
  const auto files = inspect::ListCodeFiles(pid);
  if (!files.ok()) return files.status();
  for (const inspect::CodeFile& file : *files) {
    const int fd = OpenMapped(pid, file);
    if (fd < 0) continue;
    const std::string name = file.path.substr(file.path.rfind('/') + 1);
    if (const Dwfl_Module* module = dwfl_report_elf(
            dwfl_, name.c_str(), PathOf(fd).c_str(), -1, file.begin, false)) {
      if (IsInstalledLibrary(file.path)) libraries_.insert(module);
      fds_.push_back(fd);
    } else {
      close(fd);
    }
  }
  dwfl_report_end(dwfl_, nullptr, nullptr);
  dwfl_attach_state(dwfl_, nullptr, pid, &kSnapshotAsThread, &unwinding_);
  return absl::OkStatus();
}

std::vector<std::string> CodeFiles::Paths() const {
  std::vector<std::string> paths;
  for (const int fd : fds_) paths.push_back(PathOf(fd));
  return paths;
}

std::vector<uint64_t> CodeFiles::Unwind(const baton_snapshot& snapshot) {
  const auto add = [](Dwfl_Frame* frame, void* argument) -> int {
    auto& frames = *static_cast<std::vector<uint64_t>*>(argument);
    Dwarf_Addr pc = 0;
    if (!dwfl_frame_pc(frame, &pc, nullptr)) return DWARF_CB_ABORT;
    frames.push_back(pc);
    return frames.size() < kMostFrames ? DWARF_CB_OK : DWARF_CB_ABORT;
  };
  std::vector<uint64_t> frames;
  unwinding_ = &snapshot;
  dwfl_getthread_frames(dwfl_, 1, add, &frames);
  return frames;
}

Frame CodeFiles::FrameAt(uint64_t address) {
  Dwfl_Module* const module = dwfl_addrmodule(dwfl_, address);
  Dwarf_Addr begin = 0;
  Dwarf_Addr end = 0;
  const char* const file = dwfl_module_info(module, nullptr, &begin, &end,
                                            nullptr, nullptr, nullptr, nullptr);
  if (file == nullptr || address < begin || address >= end) return {};
  const char* const symbol = dwfl_module_addrname(module, address);
  return {
      .function =
          symbol != nullptr
              ? Demangled(symbol)
              : absl::StrCat(file, "+0x",
                             absl::Hex(FunctionStart(module, address) - begin)),
      .in_library = libraries_.contains(module)};
}

std::vector<Frame> CodeFiles::Describe(const std::vector<uint64_t>& addresses) {
  std::vector<Frame> frames;
  for (size_t i = 0; i < addresses.size(); ++i) {
    // A return address may be the first byte of the next function.
    const uint64_t address = addresses[i] - (i > 0 ? 1 : 0);
    const auto [frame, is_new] = frames_.try_emplace(address);
    if (is_new) frame->second = FrameAt(address);
    if (!frame->second.function.empty()) frames.push_back(frame->second);
  }
  return frames;
}

}  // namespace baton::trace
