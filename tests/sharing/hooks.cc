// What code compiled with -fsanitize=thread calls, in place of the sanitizer's
// runtime. An atomic operation's hook must also carry it out, which these do
// with sequential consistency whatever order was asked for.

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "tests/sharing/ledger.h"

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,readability-identifier-naming,readability-non-const-parameter)

#define NOTE(address, size, write) \
  baton::sharing::NoteAccess(address, size, write, __builtin_return_address(0))

#define PLAIN_HOOKS(size)                                             \
  void __tsan_read##size(void* p) { NOTE(p, size, false); }           \
  void __tsan_write##size(void* p) { NOTE(p, size, true); }           \
  void __tsan_unaligned_read##size(void* p) { NOTE(p, size, false); } \
  void __tsan_unaligned_write##size(void* p) { NOTE(p, size, true); }

#define UPDATE_HOOK(bits, T, name, builtin)                     \
  T __tsan_atomic##bits##_##name(volatile T* p, T value, int) { \
    NOTE(p, sizeof(T), true);                                   \
    return builtin(p, value, __ATOMIC_SEQ_CST);                 \
  }

// One that fails counts too, since it takes the line all the same.
#define COMPARE_HOOK(bits, T, name)                                            \
  int __tsan_atomic##bits##_##name(volatile T* p, T* old, T value, int, int) { \
    NOTE(p, sizeof(T), true);                                                  \
    return __atomic_compare_exchange_n(p, old, value, false, __ATOMIC_SEQ_CST, \
                                       __ATOMIC_SEQ_CST);                      \
  }

#define ATOMIC_HOOKS(bits, T)                                                 \
  T __tsan_atomic##bits##_load(const volatile T* p, int) {                    \
    NOTE(p, sizeof(T), false);                                                \
    return __atomic_load_n(p, __ATOMIC_SEQ_CST);                              \
  }                                                                           \
  void __tsan_atomic##bits##_store(volatile T* p, T value, int) {             \
    NOTE(p, sizeof(T), true);                                                 \
    __atomic_store_n(p, value, __ATOMIC_SEQ_CST);                             \
  }                                                                           \
  T __tsan_atomic##bits##_compare_exchange_val(volatile T* p, T old, T value, \
                                               int, int) {                    \
    NOTE(p, sizeof(T), true);                                                 \
    return __sync_val_compare_and_swap(p, old, value);                        \
  }                                                                           \
  COMPARE_HOOK(bits, T, compare_exchange_strong)                              \
  COMPARE_HOOK(bits, T, compare_exchange_weak)                                \
  UPDATE_HOOK(bits, T, exchange, __atomic_exchange_n)                         \
  UPDATE_HOOK(bits, T, fetch_add, __atomic_fetch_add)                         \
  UPDATE_HOOK(bits, T, fetch_sub, __atomic_fetch_sub)                         \
  UPDATE_HOOK(bits, T, fetch_and, __atomic_fetch_and)                         \
  UPDATE_HOOK(bits, T, fetch_or, __atomic_fetch_or)                           \
  UPDATE_HOOK(bits, T, fetch_xor, __atomic_fetch_xor)

extern "C" {

PLAIN_HOOKS(1)
PLAIN_HOOKS(2)
PLAIN_HOOKS(4)
PLAIN_HOOKS(8)
PLAIN_HOOKS(16)
ATOMIC_HOOKS(8, uint8_t)
ATOMIC_HOOKS(16, uint16_t)
ATOMIC_HOOKS(32, uint32_t)
ATOMIC_HOOKS(64, uint64_t)

void __tsan_read_range(void* p, size_t size) { NOTE(p, size, false); }
void __tsan_write_range(void* p, size_t size) { NOTE(p, size, true); }
void __tsan_vptr_read(void** p) { NOTE(p, sizeof(void*), false); }
void __tsan_vptr_update(void** p, void*) { NOTE(p, sizeof(void*), true); }

void* __tsan_memset(void* to, int byte, size_t size) {
  NOTE(to, size, true);
  return std::memset(to, byte, size);
}
void* __tsan_memmove(void* to, const void* from, size_t size) {
  NOTE(from, size, false);
  NOTE(to, size, true);
  return std::memmove(to, from, size);
}
[[gnu::alias("__tsan_memmove")]] void* __tsan_memcpy(void*, const void*,
                                                     size_t);

void __tsan_atomic_thread_fence(int) {
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
}
void __tsan_atomic_signal_fence(int) {}
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
void __tsan_acquire(void*) {}
void __tsan_release(void*) {}

}  // extern "C"

// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,readability-identifier-naming,readability-non-const-parameter)
