#include "tests/support/cgroup.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace baton::test {

Cgroup::Cgroup(const std::string& controller) {
  std::string own;
  std::ifstream memberships("/proc/self/cgroup");
  // Lines are ID:CONTROLLERS:PATH. That of v2 is the last, and names none.
  for (std::string id, names, path; own.empty() &&
                                    std::getline(memberships, id, ':') &&
                                    std::getline(memberships, names, ':') &&
                                    std::getline(memberships, path);) {
    v2_ = names.empty();
    if (v2_ || ("," + names + ",").find("," + controller + ",") != names.npos) {
      own = "/sys/fs/cgroup/" + names + path;
    }
  }
  if (own.empty() || access((own + "/cgroup.procs").c_str(), F_OK) != 0) {
    status_ = absl::UnavailableError("no cgroup hierarchy has " + controller);
    return;
  }
  Create(own);
}

Cgroup::Cgroup(const Cgroup* parent)
    : v2_(parent->v2_), status_(parent->status_) {
  if (status_.ok()) Create(parent->path_);
}

Cgroup::~Cgroup() {
  if (status_.ok()) rmdir(path_.c_str());
}

void Cgroup::Create(const std::string& parent) {
  path_ = parent + "/baton-test-" + std::to_string(getpid());
  if (mkdir(path_.c_str(), 0755) != 0) {
    status_ = absl::UnavailableError("cannot create " + path_ + ": " +
                                     std::strerror(errno));
  }
}

absl::Status Cgroup::Write(const std::string& file,
                           const std::string& text) const {
  if (!status_.ok()) return status_;
  if (Open(file) << text << std::flush) {
    return absl::OkStatus();
  }
  return absl::UnavailableError("cannot write " + path_ + "/" + file);
}

std::ofstream Cgroup::Open(const std::string& file) const {
  return std::ofstream(path_ + "/" + file);
}

std::string Cgroup::Read(const std::string& file) const {
  std::string text;
  std::getline(std::ifstream(path_ + "/" + file), text, '\0');
  return text;
}

}  // namespace baton::test
