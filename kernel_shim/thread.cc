#include "kernel_shim/thread.h"

#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdint>

#include "kernel_shim/sanitizers.h"
#include "kernel_shim/syscall.h"

namespace baton::kernel {
namespace {

constexpr int kMadvGuardInstall = 102;

// Room for the largest signal frame and for a crash handler of the program's.
constexpr size_t kSignalStackSize = size_t{128} << 10;

size_t PageSize() { return getpagesize(); }

// What glibc takes from the top of a stack that it is given: every module's
// thread_local variables, a reserve for dlopen, and the thread's descriptor.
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
    return size;
  }();
  return overhead;
}

void* Reserve(size_t size) {
  return mmap(nullptr, size, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
}

// Light guards fail on locked memory, as after mlockall.
bool InstallGuard(char* start, size_t size) {
  return (HasLightGuards() && madvise(start, size, kMadvGuardInstall) == 0) ||
         mprotect(start, size, PROT_NONE) == 0;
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
  static const bool supported = [] {
    void* const page = Reserve(PageSize());
    if (page == MAP_FAILED) return false;
    // Emulators accept advice that they ignore, so have the kernel read it.
    const bool guarded =
        madvise(page, PageSize(), kMadvGuardInstall) == 0 &&
        Syscall(SYS_faccessat, AT_FDCWD, page, F_OK) == -EFAULT;
    munmap(page, PageSize());
    return guarded;
  }();
  return supported;
}

size_t Thread::MappingSize(size_t stack_size) {
  const size_t size =
      kSignalStackSize + kGuardSize +
      std::max<size_t>(stack_size + StackOverhead(), PTHREAD_STACK_MIN);
  return (size + PageSize() - 1) & ~(PageSize() - 1);
}

char* Thread::stack_bottom() const {
  return mapping_ + kSignalStackSize + kGuardSize;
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

  int error =
      InstallGuard(stack_bottom() - kGuardSize, kGuardSize) ? 0 : ENOMEM;
  if (error == 0) {
    pthread_attr_t attr;
    pthread_attr_init(&attr);
    error = pthread_attr_setstack(&attr, stack_bottom(),
                                  mapping_ + size - stack_bottom());
    if (error == 0) error = pthread_create(&handle_, &attr, Run, this);
    pthread_attr_destroy(&attr);
  }
  if (error != 0) {
    mapping_ = nullptr;
    munmap(mapping, size);
  }
  return error;
}

void* Thread::Run(void* self) {
  const auto* thread = static_cast<Thread*>(self);
  thread->main_(thread->arg_);
  return nullptr;
}

void Thread::Join() {
  if (mapping_ == nullptr) return;
  pthread_join(handle_, nullptr);
  Unmap();
}

bool Thread::TryJoin() {
  if (pthread_tryjoin_np(handle_, nullptr) != 0) return false;
  Unmap();
  return true;
}

void Thread::Unmap() {
  munmap(mapping_, mapping_size_);
  mapping_ = nullptr;
}

bool Thread::IsGuard(const void* address) const {
  if (mapping_ == nullptr) return false;
  const auto guard = reinterpret_cast<uintptr_t>(stack_bottom() - kGuardSize);
  return reinterpret_cast<uintptr_t>(address) - guard < kGuardSize;
}

void Thread::UseSignalStack() {
  const stack_t ours = {.ss_sp = mapping_, .ss_size = kSignalStackSize};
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

}  // namespace baton::kernel
