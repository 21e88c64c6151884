#include "kernel_shim/thread_exit.h"

#include <pthread.h>

#include <cstdio>
#include <cstdlib>

namespace baton::kernel {

bool ThreadExitHook::Arm(void* value) {
  if (key_ < 0) {
    pthread_key_t made;
    if (pthread_key_create(&made, function_) != 0) {
      std::fputs("baton: no pthread key is left (PTHREAD_KEYS_MAX)\n", stderr);
      std::abort();
    }
    int64_t none = -1;
    if (!key_.compare_exchange_strong(none, made)) pthread_key_delete(made);
  }
  return pthread_setspecific(static_cast<pthread_key_t>(key_), value) == 0;
}

}  // namespace baton::kernel
