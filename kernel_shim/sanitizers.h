// Which sanitizer, if any, this build runs under.

#ifndef BATON_KERNEL_SHIM_SANITIZERS_H_
#define BATON_KERNEL_SHIM_SANITIZERS_H_

#ifdef __has_feature
#define BATON_HAS_FEATURE(feature) __has_feature(feature)
#else
#define BATON_HAS_FEATURE(feature) 0
#endif

namespace baton::kernel {

#if defined(__SANITIZE_THREAD__) || BATON_HAS_FEATURE(thread_sanitizer)
inline constexpr bool kThreadSanitizer = true;
#else
inline constexpr bool kThreadSanitizer = false;
#endif

#if defined(__SANITIZE_ADDRESS__) || BATON_HAS_FEATURE(address_sanitizer)
inline constexpr bool kAddressSanitizer = true;
#else
inline constexpr bool kAddressSanitizer = false;
#endif

}  // namespace baton::kernel

#undef BATON_HAS_FEATURE

#endif  // BATON_KERNEL_SHIM_SANITIZERS_H_
