#include "bpf/pins.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace baton::trace {
namespace {

namespace fs = std::filesystem;

bool InBpfFileSystem(const fs::path& path) {
  struct statfs info;
  return statfs(path.c_str(), &info) == 0 && info.f_type == BPF_FS_MAGIC;
}

absl::Status PinAt(int fd, const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (!error && bpf_obj_pin(fd, path.c_str()) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(error ? error.value() : errno,
                             "cannot pin " + path.string());
}

// The descriptors of this process's links, by the id of their program. A probe
// has a link for each place where it was inlined, and libbpf shows none of
// them.
std::multimap<uint32_t, int> OpenLinks() {
  std::multimap<uint32_t, int> links;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd", error)) {
    const fs::path kind = fs::read_symlink(entry, error);
    if (kind != "anon_inode:bpf_link" && kind != "anon_inode:bpf-link")
      continue;
    const int fd = std::atoi(entry.path().filename().c_str());
    bpf_link_info info = {};
    uint32_t size = sizeof(info);
    if (bpf_obj_get_info_by_fd(fd, &info, &size) == 0) {
      links.emplace(uint32_t{info.prog_id}, fd);
    }
  }
  return links;
}

absl::Status PinAll(const bpf_object& object, const fs::path& directory) {
  absl::Status status;
  bpf_map* map;
  bpf_object__for_each_map(map, &object) {
    const std::string name = bpf_map__name(map);
    // The programs keep libbpf's own maps alive.
    if (bpf_map__is_internal(map) || name.starts_with("__")) continue;
    status.Update(PinAt(bpf_map__fd(map), directory / "maps" / name));
  }

  const std::multimap<uint32_t, int> links = OpenLinks();
  bpf_program* program;
  bpf_object__for_each_program(program, &object) {
    const std::string name = bpf_program__name(program);
    const int fd = bpf_program__fd(program);
    bpf_prog_info info = {};
    uint32_t size = sizeof(info);
    if (bpf_obj_get_info_by_fd(fd, &info, &size) != 0) {
      return absl::ErrnoToStatus(errno, "cannot look up the program " + name);
    }
    auto [link, end] = links.equal_range(info.id);
    if (link != end) status.Update(PinAt(fd, directory / "progs" / name));
    for (int site = 0; link != end; ++link, ++site) {
      status.Update(PinAt(link->second,
                          directory / "links" / absl::StrCat(name, "_", site)));
    }
  }
  return status;
}

// Leaves `directory` itself if it is a mount point.
absl::Status RemovePins(const fs::path& directory) {
  std::error_code error;
  for (const char* part : {"links", "progs", "maps"}) {
    fs::remove_all(directory / part, error);
    if (error) {
      return absl::ErrnoToStatus(
          error.value(), "cannot remove " + (directory / part).string());
    }
  }
  fs::remove(directory, error);
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckPinDirectory(const std::string& directory) {
  std::error_code error;
  fs::path nearest = fs::absolute(directory, error);
  while (nearest.has_relative_path() && !fs::exists(nearest, error)) {
    nearest = nearest.parent_path();
  }
  if (!InBpfFileSystem(nearest)) {
    return absl::FailedPreconditionError(
        directory +
        " is not in a BPF file system; use a directory under /sys/fs/bpf, "
        "after "
        "`mount -t bpf bpf /sys/fs/bpf` if nothing is mounted there");
  }
  if (fs::exists(directory, error) && !fs::is_empty(directory, error)) {
    return absl::AlreadyExistsError(
        directory + " is not empty; choose another directory, or --unpin it");
  }
  return absl::OkStatus();
}

absl::Status Pin(const bpf_object& object, const std::string& directory) {
  absl::Status status = CheckPinDirectory(directory);
  if (!status.ok()) return status;
  status = PinAll(object, directory);
  if (!status.ok()) RemovePins(directory).IgnoreError();
  return status;
}

absl::Status Unpin(const std::string& directory) {
  std::error_code error;
  std::set<std::string> parts;
  for (const auto& entry : fs::directory_iterator(directory, error)) {
    parts.insert(entry.path().filename());
  }
  if (error) {
    return absl::ErrnoToStatus(error.value(), "cannot read " + directory);
  }
  if (!InBpfFileSystem(directory) ||
      parts != std::set<std::string>{"links", "maps", "progs"} ||
      !fs::exists(fs::path(directory) / "maps/culprits", error)) {
    return absl::FailedPreconditionError(
        directory + " was not made by --pin, so nothing was removed");
  }
  return RemovePins(directory);
}

}  // namespace baton::trace
