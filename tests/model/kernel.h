// Takes the place of kernel_shim/syscall.h, so that the real code above it
// sleeps and wakes on the checker's futex. Include it first.

#ifndef BATON_TESTS_MODEL_KERNEL_H_
#define BATON_TESTS_MODEL_KERNEL_H_

#include <linux/futex.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstdint>
#include <ctime>

#include "tests/model/substitute.h"

#define BATON_KERNEL_SHIM_SYSCALL_H_

namespace baton::kernel {

inline long Syscall(long number, std::atomic<uint32_t>* word, int operation,
                    uint32_t expected, const timespec* until, std::nullptr_t,
                    uint32_t) {
  MODEL_CHECK(number == SYS_futex && operation == FUTEX_WAIT_BITSET_PRIVATE);
  return model::Sleep(*word, expected, until != nullptr) ? 0 : -ETIMEDOUT;
}

inline long Syscall(long number, std::atomic<uint32_t>* word, int operation,
                    int count) {
  MODEL_CHECK(number == SYS_futex && operation == FUTEX_WAKE_PRIVATE);
  MODEL_CHECK(count == 1);
  model::WakeOne(word);
  return 0;
}

inline long Syscall(long, int, int, uint32_t = 0) { return -ENOSYS; }

}  // namespace baton::kernel

#endif  // BATON_TESTS_MODEL_KERNEL_H_
