// System calls that leave errno alone, since baton makes them between a user's
// call and the user's look at errno, and from signal handlers.

#ifndef BATON_KERNEL_SHIM_SYSCALL_H_
#define BATON_KERNEL_SHIM_SYSCALL_H_

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <type_traits>

namespace baton::kernel {

template <class T>
intptr_t SyscallArgument(T value) {
  if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) {
    return reinterpret_cast<intptr_t>(value);
  } else {
    return static_cast<intptr_t>(value);
  }
}

// Returns the call's result, or minus the error number.
template <class... Args>
[[gnu::always_inline]] inline intptr_t Syscall(intptr_t number, Args... args) {
  const intptr_t arg[6] = {SyscallArgument(args)...};
#ifdef __x86_64__
  register intptr_t r10 asm("r10");
  register intptr_t r8 asm("r8");
  register intptr_t r9 asm("r9");
  // Loaded first: a sanitizer's check of a load would overwrite the registers.
  const intptr_t a = arg[0], b = arg[1], c = arg[2];
  const intptr_t d = arg[3], e = arg[4], f = arg[5];
  r10 = d;
  r8 = e;
  r9 = f;
  asm volatile("syscall"
               : "+a"(number)
               : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return number;
#else
  const int saved_errno = errno;
  intptr_t result =
      syscall(number, arg[0], arg[1], arg[2], arg[3], arg[4], arg[5]);
  if (result == -1) result = -errno;
  errno = saved_errno;
  return result;
#endif
}

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_SYSCALL_H_
