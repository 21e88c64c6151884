#include "tools/bench/harness/go_program.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tools/bench/harness/child.h"

namespace baton::bench {
namespace {

bool GoIsOnPath() {
  const char* path = std::getenv("PATH");
  if (path == nullptr) return false;
  for (const absl::string_view directory : absl::StrSplit(path, ':')) {
    if (access(absl::StrCat(directory, "/go").c_str(), X_OK) == 0) return true;
  }
  return false;
}

// Runs the installed toolchain and no other: nothing may be downloaded.
int ExecGo(std::vector<std::string> arguments) {
  setenv("GOTOOLCHAIN", "local", 1);
  setenv("GOPROXY", "off", 1);
  setenv("CGO_ENABLED", "0", 1);
  arguments.insert(arguments.begin(), "go");
  return Exec(std::move(arguments));
}

bool HasPlaceForCache() {
  const char* home = std::getenv("HOME");
  return std::getenv("GOCACHE") != nullptr ||
         std::getenv("XDG_CACHE_HOME") != nullptr ||
         (home != nullptr && access(home, W_OK) == 0);
}

}  // namespace

absl::StatusOr<std::string> GoVersion() {
  if (!GoIsOnPath()) return Skip("go is not on PATH");
  absl::StatusOr<Child> go = Child::Start([] {
    return ExecGo({"env", "GOVERSION"});
  });
  if (!go.ok()) return go.status();
  return go->ReadLine(absl::Seconds(10));
}

absl::Status GoProgram::Build() {
  if (built_.has_value()) return *built_;
  if (!GoIsOnPath()) return built_.emplace(Skip("go is not on PATH"));
  const char* base = std::getenv("TMPDIR");
  std::string directory =
      absl::StrCat(base != nullptr ? base : "/tmp", "/baton-bench-XXXXXX");
  if (mkdtemp(directory.data()) == nullptr) {
    return built_.emplace(absl::ErrnoToStatus(errno, directory));
  }
  built_ = BuildIn(directory);
  std::error_code ignored;
  std::filesystem::remove_all(directory, ignored);
  return *built_;
}

absl::Status GoProgram::BuildIn(const std::string& directory) {
  if (!(std::ofstream(directory + "/peer.go") << source_ << std::flush)) {
    return absl::InternalError(absl::StrCat("cannot write in ", directory));
  }
  absl::StatusOr<Child> go = Child::Start([&] {
    if (chdir(directory.c_str()) != 0) return EXIT_FAILURE;
    if (!HasPlaceForCache()) {
      setenv("GOCACHE", (directory + "/cache").c_str(), 1);
    }
    // Without -trimpath the directory's name would defeat Go's cache.
    return ExecGo({"build", "-trimpath", "-o", "peer", "peer.go"});
  });
  if (!go.ok()) return go.status();
  if (const absl::Status built = go->Finish(absl::Minutes(5)).status();
      !built.ok()) {
    return absl::InternalError(absl::StrCat("go build ", built.message()));
  }
  executable_ = open((directory + "/peer").c_str(), O_RDONLY | O_CLOEXEC);
  if (executable_ < 0) return absl::ErrnoToStatus(errno, "go build's output");
  fchmod(executable_, 0555);  // It may be run after DropPrivileges.
  return absl::OkStatus();
}

int GoProgram::Exec(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(),
                   absl::StrCat("/proc/self/fd/", executable_));
  return bench::Exec(std::move(arguments));
}

absl::StatusOr<Sample> GoProgram::Run(
    const std::vector<std::string>& arguments) const {
  absl::StatusOr<Child> peer = Child::Start([&] { return Exec(arguments); });
  if (!peer.ok()) return peer.status();
  // The runner's timeout ends this process, and the peer with it.
  const absl::StatusOr<std::string> output =
      peer->Finish(absl::InfiniteDuration());
  if (!output.ok()) return output.status();
  return ParseSample(*output);
}

Row GoProgram::MakeRow(std::string name, std::vector<std::string> arguments) {
  return {.name = std::move(name),
          .run = [this, words = std::move(arguments)] { return Run(words); },
          .prepare = [this] { return Build(); }};
}

}  // namespace baton::bench
