// A seccomp filter reports system calls to a thread that was started before it,
// which answers with an error or lets the call go on.

#include "tests/compat/faults.h"

#include <linux/seccomp.h>
#include <seccomp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <map>
#include <new>
#include <string_view>
#include <thread>

namespace baton::test {
namespace {

std::atomic<const char*> failing = nullptr;
std::atomic<int64_t> to_skip = 0;
std::atomic<int64_t> to_fail = 0;
std::atomic<const char*> last_fault = nullptr;
std::atomic<int64_t> faults = 0;

bool ShouldFail(const char* kind, const char* name) {
  const char* const wanted = failing;
  const bool matches =
      wanted == kind ||
      (wanted != nullptr && std::string_view(name).starts_with(wanted));
  if (!matches || to_skip-- > 0 || to_fail-- <= 0) return false;
  last_fault = name;
  ++faults;
  return true;
}

struct Refusal {
  const char* call;
  int error;
};

constexpr Refusal kRefusals[] = {{"accept4", ENOMEM},
                                 {"bind", EADDRINUSE},
                                 {"clone", EAGAIN},
                                 {"clone3", EAGAIN},
                                 {"connect", ENETUNREACH},
                                 {"epoll_create1", EMFILE},
                                 {"epoll_ctl", ENOSPC},
                                 {"epoll_pwait", EINTR},
                                 {"epoll_wait", EINTR},
                                 {"eventfd2", EMFILE},
                                 {"getdents64", EIO},
                                 {"getsockname", ENOBUFS},
                                 {"getsockopt", ENOBUFS},
                                 {"listen", EADDRINUSE},
                                 {"madvise", EAGAIN},
                                 {"mmap", ENOMEM},
                                 {"mprotect", ENOMEM},
                                 {"openat", EMFILE},
                                 {"ppoll", ENOMEM},
                                 {"prctl", EINVAL},
                                 {"pread64", ENOMEM},
                                 {"prlimit64", EPERM},
                                 {"recvfrom", ENOMEM},
                                 {"rt_tgsigqueueinfo", EAGAIN},
                                 {"sched_getaffinity", EPERM},
                                 {"sched_getattr", EPERM},
                                 {"sched_setaffinity", EINVAL},
                                 {"sched_setattr", EPERM},
                                 {"sendto", ENOBUFS},
                                 {"setsockopt", ENOBUFS},
                                 {"shutdown", ENOTCONN},
                                 {"sigaltstack", ENOMEM},
                                 {"socket", EMFILE},
                                 {"timer_create", EAGAIN},
                                 {"timer_settime", EINVAL}};

// Leaves out what never fails, and the mappings of malloc and liburcu.
bool CanFail(const seccomp_data& call) {
  if (call.nr == SCMP_SYS(epoll_ctl)) return call.args[1] == EPOLL_CTL_ADD;
  return call.nr != SCMP_SYS(mmap) || (call.args[3] & MAP_STACK) != 0;
}

// It must not allocate: the holder of malloc's lock may be waiting here.
void Supervise(int listener, const std::map<int, Refusal>& refusals) {
  for (;;) {
    seccomp_notif call = {};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
    const Refusal& refusal = refusals.at(call.data.nr);
    seccomp_notif_resp reply = {.id = call.id};
    if (CanFail(call.data) && ShouldFail(kSystemCalls, refusal.call)) {
      reply.error = -refusal.error;
    } else {
      reply.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    }
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
  }
}

constexpr size_t kAlignment = 64;
std::atomic<int64_t> live;

void* Allocate(size_t size) {
  if (ShouldFail(kAllocations, kAllocations)) throw std::bad_alloc();
  ++live;
  return std::aligned_alloc(kAlignment, (size / kAlignment + 1) * kAlignment);
}

void Free(void* memory) {
  if (memory != nullptr) --live;
  std::free(memory);
}

}  // namespace

absl::Status InterceptSystemCalls() {
  static std::map<int, Refusal> refusals;
  static std::atomic<int> listener = -1;
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  for (const Refusal& refusal : kRefusals) {
    const int number = seccomp_syscall_resolve_name(refusal.call);
    refusals[number] = refusal;
    seccomp_rule_add(filter, SCMP_ACT_NOTIFY, number, 0);
  }
  std::thread([] {
    while (listener < 0) usleep(100);
    Supervise(listener, refusals);
  }).detach();
  if (seccomp_load(filter) == 0) listener = seccomp_notify_fd(filter);
  return listener >= 0 ? absl::OkStatus()
                       : absl::UnavailableError("seccomp cannot report calls");
}

void Fail(const char* kind, int64_t skip, int64_t count) {
  to_skip = skip;
  to_fail = count;
  failing = kind;
}

const char* LastFault() { return last_fault; }
int64_t FaultCount() { return faults; }
void StopFailing() { failing = nullptr; }

int64_t LiveAllocations() { return live; }

}  // namespace baton::test

// The other forms call these.
void* operator new(size_t size) { return baton::test::Allocate(size); }
void* operator new(size_t size, std::align_val_t) { return operator new(size); }
void operator delete(void* memory) noexcept { baton::test::Free(memory); }
void operator delete(void* memory, size_t) noexcept { operator delete(memory); }
void operator delete(void* memory, std::align_val_t) noexcept {
  operator delete(memory);
}
void operator delete(void* memory, size_t, std::align_val_t) noexcept {
  operator delete(memory);
}
