// A seccomp filter reports every call to a thread that was started before it,
// and so is not subject to it. That thread counts the call and lets it go on.

#include "tests/support/system_calls.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <string>
#include <thread>

namespace baton::test {
namespace {

std::atomic<bool> supervising = false;
std::atomic<int> listener = -1;
std::atomic<int64_t> calls = 0;

// It must take no lock, a sanitizer's included: the holder may be waiting here.
void Supervise() {
  supervising = true;
  int fd = -1;
  while ((fd = listener.load(std::memory_order_relaxed)) < 0) {
    syscall(SYS_sched_yield);
  }
  for (;;) {
    seccomp_notif call = {};
    if (syscall(SYS_ioctl, fd, SECCOMP_IOCTL_NOTIF_RECV, &call)) {
      continue;
    }
    calls.fetch_add(1, std::memory_order_relaxed);
    seccomp_notif_resp reply = {.id = call.id,
                                .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    syscall(SYS_ioctl, fd, SECCOMP_IOCTL_NOTIF_SEND, &reply);
  }
}

}  // namespace

absl::Status CountSystemCalls() {
  std::thread(Supervise).detach();
  while (!supervising) std::this_thread::yield();  // Starting up takes locks.
  sock_filter report = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
  const sock_fprog program = {1, &report};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  const int fd = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                         SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
  listener.store(fd, std::memory_order_relaxed);
  if (fd >= 0) return absl::OkStatus();
  return absl::UnavailableError(std::string("cannot count system calls: ") +
                                std::strerror(errno));
}

int64_t SystemCalls() { return calls.load(std::memory_order_relaxed); }

}  // namespace baton::test
