#include "baton/switchto.h"

#include <pthread.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "kernel_shim/permit.h"
#include "kernel_shim/thread.h"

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

// Owned through a pthread key, whose destructor runs after those of the user's
// thread_local objects: they may still wait.
BATON_THREAD_LOCAL Thread* self = nullptr;

[[gnu::constructor]] void OnLoad() { kernel::StayLoaded(); }

pthread_key_t CreateSelfKey() {
  pthread_key_t key;
  const auto destroy = [](void* thread) {
    self = nullptr;
    delete static_cast<Thread*>(thread);
  };
  if (pthread_key_create(&key, destroy) != 0) {
    std::fputs("baton: the process has used up its pthread keys\n", stderr);
    std::abort();
  }
  return key;
}

const Thread& Current() {
  if (self == nullptr) [[unlikely]] {
    const int saved_errno = errno;
    static const pthread_key_t key = CreateSelfKey();
    self = ThreadAccess::New();
    pthread_setspecific(key, self);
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
