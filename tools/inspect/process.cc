#include "tools/inspect/process.h"

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <utility>

#include "absl/strings/str_cat.h"

namespace baton::inspect {

absl::StatusOr<std::vector<CodeFile>> ListCodeFiles(pid_t pid) {
  std::ifstream maps(absl::StrCat("/proc/", pid, "/maps"));
  if (!maps) return AccessError(pid, errno);
  std::vector<CodeFile> files;
  CodeFile head;
  for (std::string line; std::getline(maps, line);) {
    if (line.find('/') == std::string::npos) continue;
    std::istringstream fields(line);
    CodeFile mapping;
    char dash;
    std::string rights;
    uint64_t offset = 0;
    std::string device;
    std::string inode;
    fields >> std::hex >> mapping.begin >> dash >> mapping.end >> rights >>
        offset >> device >> inode >> std::ws;
    std::getline(fields, mapping.path);
    if (offset == 0) head = mapping;
    if (rights.find('x') != std::string::npos && mapping.path == head.path) {
      files.push_back(std::exchange(head, {}));
    }
  }
  return files;
}

std::vector<pid_t> ListIds(const std::string& directory) {
  std::vector<pid_t> ids;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error);
       entry != end(entry); entry.increment(error)) {
    const pid_t id = std::atoi(entry->path().filename().c_str());
    if (id > 0) ids.push_back(id);
  }
  return ids;
}

pid_t InnermostId(pid_t id) {
  std::ifstream status(absl::StrCat("/proc/", id, "/status"));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("NSpid:")) {
      return std::atoi(line.c_str() + line.rfind('\t') + 1);
    }
  }
  return 0;
}

absl::Status AccessError(pid_t pid, int error) {
  if (error == ENOENT || error == ESRCH) {
    return absl::NotFoundError(absl::StrCat("there is no process ", pid));
  }
  if (error == EPERM || error == EACCES) {
    return absl::PermissionDeniedError(absl::StrCat(
        "no right to read process ", pid,
        ": that takes what a debugger needs, which is its own user (if "
        "kernel.yama.ptrace_scope is 0) or CAP_SYS_PTRACE"));
  }
  return absl::ErrnoToStatus(error, absl::StrCat("cannot read process ", pid));
}

}  // namespace baton::inspect
