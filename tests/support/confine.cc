#include "tests/support/confine.h"

#include <grp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <string>

namespace baton::test {
namespace {

absl::Status Cannot(const std::string& what, int error = errno) {
  return absl::UnavailableError("cannot " + what + ": " + std::strerror(error));
}

bool has_own_user = false;

}  // namespace

absl::Status DropPrivileges() {
  if (geteuid() != 0) return absl::OkStatus();
  // Limits are counted by user, so tests that run at once must not share one.
  const uid_t id = 30000 + getpid() % 30000;
  if (setgroups(0, nullptr) != 0 || setgid(id) != 0 || setuid(id) != 0) {
    return Cannot("become another user");
  }
  has_own_user = true;
  // A change of user resets both of these.
  prctl(PR_SET_DUMPABLE, 1);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  return absl::OkStatus();
}

absl::Status LimitThreads(int count) {
  if (absl::Status status = DropPrivileges(); !status.ok()) return status;
  if (!has_own_user && unshare(CLONE_NEWUSER) != 0) {
    return Cannot("count threads apart from the user's others");
  }
  const rlimit limit = {static_cast<rlim_t>(count), static_cast<rlim_t>(count)};
  if (setrlimit(RLIMIT_NPROC, &limit) != 0) return Cannot("set RLIMIT_NPROC");
  return absl::OkStatus();
}

absl::Status ForbidRealTime() {
  const rlimit none = {};
  if (setrlimit(RLIMIT_RTPRIO, &none) != 0) return Cannot("set RLIMIT_RTPRIO");
  return DropPrivileges();
}

absl::Status UsePolicy(int policy) {
  for (const int priority : {2, 1}) {
    const sched_param param = {
        .sched_priority = std::min(priority, sched_get_priority_max(policy))};
    if (sched_setscheduler(0, policy, &param) != 0) {
      return Cannot("change the scheduling policy");
    }
  }
  return absl::OkStatus();
}

absl::Status Refuse(const char* system_call, int error) {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  int result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(error),
                                seccomp_syscall_resolve_name(system_call), 0);
  if (result == 0) result = seccomp_load(filter);
  seccomp_release(filter);
  if (result != 0) return Cannot(std::string("filter ") + system_call, -result);
  return absl::OkStatus();
}

absl::Status HideProc() {
  if (unshare(CLONE_NEWNS | (geteuid() == 0 ? 0 : CLONE_NEWUSER)) != 0 ||
      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("none", "/proc", "tmpfs", MS_RDONLY, nullptr) != 0) {
    return Cannot("hide /proc");
  }
  return absl::OkStatus();
}

}  // namespace baton::test
