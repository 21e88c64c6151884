#include "baton/switchto.h"

#include <cerrno>
#include <memory>

#include "kernel_shim/permit.h"
#include "kernel_shim/thread.h"
#include "kernel_shim/thread_exit.h"

namespace baton::switchto {

struct ThreadAccess {
  static kernel::Permit* PermitOf(const Thread& thread) {
    return thread.permit_.get();
  }

  static Thread* New() {
    auto* thread = new Thread;
    thread->permit_ = std::make_shared<kernel::Permit>();
    return thread;
  }
};

namespace {

// It outlives the user's thread_local objects, whose destructors may still
// wait.
BATON_THREAD_LOCAL Thread* self = nullptr;

[[gnu::constructor]] void OnLoad() { kernel::StayLoaded(); }

constinit kernel::ThreadExitHook delete_self([](void* thread) {
  self = nullptr;
  delete static_cast<Thread*>(thread);
});

const Thread& Current() {
  if (self == nullptr) [[unlikely]] {
    const int saved_errno = errno;
    self = ThreadAccess::New();
    delete_self.Arm(self);
    errno = saved_errno;
  }
  return *self;
}

}  // namespace

Thread Self() { return Current(); }

bool Wait(Deadline deadline) {
  return ThreadAccess::PermitOf(Current())->Wait(
      internal::DeadlineAccess::Nanos(deadline));
}

void Resume(const Thread& thread) {
  if (kernel::Permit* permit = ThreadAccess::PermitOf(thread)) permit->Resume();
}

bool Switch(const Thread& thread, Deadline deadline) {
  Resume(thread);
  return Wait(deadline);
}

}  // namespace baton::switchto
