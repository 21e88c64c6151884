#ifndef BATON_TESTS_SUPPORT_CGROUP_H_
#define BATON_TESTS_SUPPORT_CGROUP_H_

#include <fstream>
#include <string>

#include "absl/status/status.h"

namespace baton::test {

// A new cgroup, removed by the destructor. No existing cgroup is changed. Make
// it in the test's own process, and have a child (see child.h) enter it.
class Cgroup {
 public:
  // Below the process's own, in the v1 or v2 hierarchy that has `controller`.
  explicit Cgroup(const std::string& controller);
  // Below `parent`.
  explicit Cgroup(const Cgroup* parent);
  ~Cgroup();
  Cgroup(const Cgroup&) = delete;
  Cgroup& operator=(const Cgroup&) = delete;

  // An error is a reason to skip.
  const absl::Status& status() const { return status_; }
  bool v2() const { return v2_; }

  absl::Status Write(const std::string& file, const std::string& text) const;
  // For writing, even after the process has dropped its privileges.
  std::ofstream Open(const std::string& file) const;
  std::string Read(const std::string& file) const;

  // Moves the calling process here.
  absl::Status Enter() const { return Write("cgroup.procs", "0"); }

 private:
  void Create(const std::string& parent);

  std::string path_;
  bool v2_ = false;
  absl::Status status_;
};

}  // namespace baton::test

#endif  // BATON_TESTS_SUPPORT_CGROUP_H_
