#include "kernel_shim/thread.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdint>

#include "kernel_shim/files.h"
#include "kernel_shim/permit.h"
#include "kernel_shim/sanitizers.h"
#include "kernel_shim/syscall.h"
#include "kernel_shim/text.h"

namespace baton::kernel {
namespace {

constexpr int kMadvPopulateRead = 22;
constexpr int kMadvGuardInstall = 102;

// Room for the largest signal frame and for a crash handler of the program's.
constexpr size_t kSignalStackSize = size_t{128} << 10;
// Where the stack begins, above the signal stack and both guards.
constexpr size_t kStackOffset = kSignalStackSize + 2 * Thread::kGuardSize;

// Threads whose two guards are mappings may have half of the process's.
constexpr int64_t MostWithFourMappings(int64_t max_map_count) {
  return max_map_count / 2 / 4;
}

constinit std::atomic<int64_t> with_four_mappings{0};

bool MappingsFit() {
  static const int64_t most = [] {
    char buffer[32];
    return MostWithFourMappings(
        ParseCount(KernelFile("/proc/sys/vm/max_map_count").Read(buffer))
            .value_or(65530));
  }();
  return with_four_mappings.load(std::memory_order_relaxed) < most;
}

size_t PageSize() { return getpagesize(); }

// What glibc takes from the top of a stack that it is given: every module's
// thread_local variables, a reserve for dlopen, and the thread's descriptor.
// Only glibc knows the reserve, which a tunable sets, and a static program
// cannot ask it.
size_t StackOverhead() {
  static const size_t overhead = [] {
    size_t size = (kThreadSanitizer || kAddressSanitizer ? 256 : 16) << 10;
    dl_iterate_phdr(
        [](dl_phdr_info* module, size_t, void* sum) {
          for (int i = 0; i < module->dlpi_phnum; ++i) {
            const auto& segment = module->dlpi_phdr[i];
            if (segment.p_type != PT_TLS) continue;
            *static_cast<size_t*>(sum) += segment.p_memsz + 2 * segment.p_align;
          }
          return 0;
        },
        &size);
    const auto least_stack =
        reinterpret_cast<size_t (*)(const pthread_attr_t*)>(
            dlsym(RTLD_DEFAULT, "__pthread_get_minstack"));
    const pthread_attr_t no_guard = {};
    return std::max(size, least_stack != nullptr ? least_stack(&no_guard) : 0);
  }();
  return overhead;
}

// Now, since dlsym waits for any dlopen, whose constructors may wait for baton.
[[maybe_unused]] const size_t stack_overhead = StackOverhead();

void* Reserve(size_t size) {
  return mmap(nullptr, size, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
}

}  // namespace

pid_t ThreadId() { return static_cast<pid_t>(Syscall(SYS_gettid)); }

size_t DefaultStackSize() {
  size_t size = size_t{8} << 20;
  pthread_attr_t attr;
  if (pthread_getattr_default_np(&attr) == 0) {
    pthread_attr_getstacksize(&attr, &size);
    pthread_attr_destroy(&attr);
  }
  return size;
}

bool HasLightGuards() {
  // Not a guarded static, which a fork could leave locked in the child.
  static std::atomic<int> known{-1};
  if (known >= 0) return known != 0;
  void* const page = Reserve(PageSize());
  if (page == MAP_FAILED) return false;
  // Emulators accept advice that they ignore, so have the kernel read it.
  const bool guarded =
      madvise(page, PageSize(), kMadvGuardInstall) == 0 &&
      Syscall(SYS_madvise, page, PageSize(), kMadvPopulateRead) == -EFAULT;
  munmap(page, PageSize());
  known = guarded;
  return guarded;
}

size_t Thread::MappingSize(size_t stack_size) {
  const size_t size =
      kStackOffset +
      std::max<size_t>(stack_size + StackOverhead(), PTHREAD_STACK_MIN);
  return (size + PageSize() - 1) & ~(PageSize() - 1);
}

int64_t Thread::MostWithoutLightGuards(int64_t max_map_count) {
  const int64_t first = MostWithFourMappings(max_map_count);
  return first + (max_map_count - 4 * first) / 2;
}

char* Thread::stack_bottom() const { return mapping_ + kStackOffset; }

// A light guard takes no mapping, but gdb leaves a mapping that has one out of
// a core. It also fails on locked memory, as after mlockall.
bool Thread::InstallGuards() {
  char* const upper = stack_bottom() - kGuardSize;
  const auto light = [](char* start) {
    return madvise(start, kGuardSize, kMadvGuardInstall) == 0;
  };
  const auto protect = [](char* start, size_t size) {
    return mprotect(start, size, PROT_NONE) == 0;
  };
  if (MappingsFit() && protect(upper, kGuardSize) &&
      protect(mapping_, kGuardSize)) {
    guards_ = Guards::kMappings;
    with_four_mappings.fetch_add(1, std::memory_order_relaxed);
    return true;
  }
  if (HasLightGuards() && light(upper) && light(mapping_)) {
    guards_ = Guards::kLight;
    return true;
  }
  guards_ = Guards::kOverSignalStack;
  return protect(mapping_, kStackOffset);
}

int Thread::Start(size_t stack_size, void (*main)(void*), void* arg) {
  const size_t size = MappingSize(stack_size);
  void* const mapping = Reserve(size);
  if (mapping == MAP_FAILED) return errno;
  // Before Linux 6.7, MAP_STACK does not keep huge pages away.
  madvise(mapping, size, MADV_NOHUGEPAGE);
  mapping_ = static_cast<char*>(mapping);
  mapping_size_ = size;
  main_ = main;
  arg_ = arg;

  int error = InstallGuards() ? 0 : ENOMEM;
  if (error == 0) {
    pthread_attr_t attr;
    pthread_attr_init(&attr);
    error = pthread_attr_setstack(&attr, stack_bottom(),
                                  mapping_ + size - stack_bottom());
    if (error == 0) error = pthread_create(&handle_, &attr, Run, this);
    pthread_attr_destroy(&attr);
  }
  if (error != 0) Unmap();
  return error;
}

void* Thread::Run(void* self) {
  auto* thread = static_cast<Thread*>(self);
  thread->tid_.store(ThreadId(), std::memory_order_relaxed);
  thread->main_(thread->arg_);
  return nullptr;
}

void Thread::Join() {
  if (!started()) return;
  int state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
  const int error = pthread_join(handle_, nullptr);
  pthread_setcancelstate(state, nullptr);
  if (error == 0) return Unmap();
  for (Permit never; !TryJoin();) never.Wait(Now() + 1'000'000);
}

bool Thread::TryJoin() {
  const int error = pthread_tryjoin_np(handle_, nullptr);
  // A thread that has detached itself cannot be joined, but is on our stack
  // until the kernel forgets it.
  const pid_t tid = tid_.load(std::memory_order_relaxed);
  if (error == EBUSY ||
      (error != 0 && Syscall(SYS_tgkill, getpid(), tid, 0) != -ESRCH)) {
    return false;
  }
  Unmap();
  return true;
}

void Thread::Unmap() {
  if (guards_ == Guards::kMappings) {
    with_four_mappings.fetch_sub(1, std::memory_order_relaxed);
  }
  munmap(mapping_, mapping_size_);
  mapping_ = nullptr;
}

bool Thread::IsGuard(const void* address) const {
  if (mapping_ == nullptr) return false;
  const auto guard = reinterpret_cast<uintptr_t>(stack_bottom() - kGuardSize);
  return reinterpret_cast<uintptr_t>(address) - guard < kGuardSize;
}

void Thread::UseSignalStack() {
  if (guards_ == Guards::kOverSignalStack) return;
  const stack_t ours = {.ss_sp = mapping_ + kGuardSize,
                        .ss_size = kSignalStackSize};
  stack_t previous = {.ss_flags = SS_DISABLE};
  sigaltstack(&ours, &previous);
  // AddressSanitizer brings its own, and unmaps whichever it finds at exit.
  if ((previous.ss_flags & SS_DISABLE) == 0) sigaltstack(&previous, nullptr);
}

void Thread::TrimStack(const void* keep_from) {
  const auto bottom = reinterpret_cast<uintptr_t>(stack_bottom());
  const auto top = reinterpret_cast<uintptr_t>(mapping_ + mapping_size_);
  const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  auto end = reinterpret_cast<uintptr_t>(keep_from);
  if (end < bottom || end >= top) return;
  if (frame >= bottom) end = std::min(end, frame);
  // The margin covers this frame and its red zone.
  constexpr uintptr_t kMargin = 1024;
  end = (end - kMargin) & ~(PageSize() - 1);
  if (end > bottom) Syscall(SYS_madvise, bottom, end - bottom, MADV_DONTNEED);
}

void NameThisThread(const char* name) { Syscall(SYS_prctl, PR_SET_NAME, name); }

bool ThisThreadHasChildren() {
  siginfo_t info;
  return Syscall(SYS_waitid, P_ALL, 0, &info,
                 WEXITED | WNOHANG | WNOWAIT | __WALL | __WNOTHREAD) == 0;
}

void StayLoaded() {
  Dl_info info;
  link_map* module = nullptr;
  // The program itself has no name there.
  if (dladdr1(&with_four_mappings, &info, reinterpret_cast<void**>(&module),
              RTLD_DL_LINKMAP) != 0 &&
      *module->l_name != '\0') {
    dlopen(module->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

}  // namespace baton::kernel
