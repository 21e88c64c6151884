// The C interface, on the public C++ one. It is a library of its own, so that
// its soname can stay while libbaton's changes.

#include "baton/c.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <exception>
#include <memory>
#include <new>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "baton/cancel.h"
#include "baton/cond_var.h"
#include "baton/executor.h"
#include "baton/fiber.h"
#include "baton/mutex.h"
#include "baton/preempt.h"
#include "baton/runtime.h"
#include "baton/switchto.h"

struct baton_executor : baton::Executor {
  using Executor::Executor;
};
struct baton_fiber {
  baton::Fiber<void*> handle;
};
struct baton_mutex : baton::Mutex {};
struct baton_cond : baton::CondVar {};
struct baton_switchto_thread {
  baton::switchto::Thread thread;
};

namespace baton {
namespace {

static_assert(BATON_PRIORITY_HIGH == static_cast<int>(Priority::kHigh) &&
              BATON_PRIORITY_NORMAL == static_cast<int>(Priority::kNormal) &&
              BATON_PRIORITY_BACKGROUND ==
                  static_cast<int>(Priority::kBackground));
static_assert(BATON_PREEMPTION_SIGNAL ==
                  static_cast<int>(Preemption::kSignal) &&
              BATON_PREEMPTION_TICK == static_cast<int>(Preemption::kTick) &&
              BATON_PREEMPTION_COOPERATIVE ==
                  static_cast<int>(Preemption::kCooperative));
static_assert(BATON_PINNING_ON == static_cast<int>(Pinning::kOn) &&
              BATON_PINNING_OFF == static_cast<int>(Pinning::kOff));

thread_local std::array<char, 256> last_error;

int Fail(int error, std::string_view why) {
  last_error[why.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return error;
}

int NullArgument() { return Fail(EINVAL, "a required pointer is null"); }

// FailedPrecondition means something else to each function.
int ToErrno(const absl::Status& status, int precondition = EDEADLK) {
  const std::string_view why(status.message().data(), status.message().size());
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return 0;
    case absl::StatusCode::kCancelled:
      return Fail(ECANCELED, why);
    case absl::StatusCode::kDeadlineExceeded:
      return Fail(ETIMEDOUT, why);
    case absl::StatusCode::kResourceExhausted:
      return Fail(EAGAIN, why);
    case absl::StatusCode::kFailedPrecondition:
      return Fail(precondition, why);
    default:
      return Fail(EINVAL, why);
  }
}

// Whatever can allocate runs under this, an error's message included.
template <class F>
int Guarded(F call) {
  try {
    return call();
  } catch (const std::bad_alloc&) {
    return Fail(ENOMEM, "out of memory");
  }
}

template <class T, class... Arguments>
int Create(T** out, const Arguments&... arguments) {
  if (out == nullptr) return NullArgument();
  return Guarded([&] {
    *out = new T(arguments...);
    return 0;
  });
}

// Calls a method that cannot fail.
template <class T, class Base>
int Call(T* object, void (Base::*method)()) {
  if (object == nullptr) return NullArgument();
  (object->*method)();
  return 0;
}

Deadline After(int64_t timeout_ns) {
  return timeout_ns == BATON_FOREVER ? Deadline()
                                     : Deadline(absl::Nanoseconds(timeout_ns));
}

// Fills `known`, which is zero, from the options of an older or a newer
// program. The fields that only the latter has must be zero.
template <class T>
int ReadOptions(const T* given, T& known) {
  constexpr size_t kLargest = 4096;
  if (given == nullptr) return 0;
  if (given->size < sizeof(size_t) || given->size > kLargest) {
    return Fail(EINVAL, "the options' size must be set to their sizeof");
  }
  const std::string_view bytes(reinterpret_cast<const char*>(given),
                               given->size);
  if (bytes.find_first_not_of('\0', sizeof(T)) != bytes.npos) {
    return Fail(EINVAL, "an option is set that this version of baton lacks");
  }
  std::memcpy(&known, given, std::min(given->size, sizeof(T)));
  return 0;
}

bool InRange(int value, int last) { return value >= 0 && value <= last; }

int BadPriority() {
  return Fail(EINVAL, "priority must be one of BATON_PRIORITY_*");
}

// The thread's outermost blocking region, and how deeply it is nested.
struct Regions {
  void Begin() {
    if (depth++ == 0) outermost = new (storage) BlockingRegion;
  }
  void End() {
    if (--depth == 0) std::destroy_at(outermost);
  }

  size_t depth;
  BlockingRegion* outermost;
  alignas(BlockingRegion) char storage[sizeof(BlockingRegion)];
};
thread_local Regions regions;

// Around a C function, which has no destructors to end its regions.
struct FiberBody {
  ~FiberBody() {
    while (regions.depth > 0) regions.End();
  }
};

}  // namespace
}  // namespace baton

using baton::After;
using baton::Call;
using baton::Create;
using baton::Fail;
using baton::Guarded;
using baton::InRange;
using baton::NullArgument;
using baton::ToErrno;

const char* baton_last_error() { return baton::last_error.data(); }

int baton_init(const baton_options* options_or_null) {
  baton_options given = {};
  if (const int error = baton::ReadOptions(options_or_null, given))
    return error;
  if (!InRange(given.preemption, BATON_PREEMPTION_COOPERATIVE)) {
    return Fail(EINVAL, "preemption must be one of BATON_PREEMPTION_*");
  }
  if (!InRange(given.pinning, BATON_PINNING_OFF)) {
    return Fail(EINVAL, "pinning must be one of BATON_PINNING_*");
  }
  const baton::Options options = {
      .slots = given.slots,
      .time_slice = absl::Nanoseconds(given.time_slice_ns),
      .preemption = static_cast<baton::Preemption>(given.preemption),
      .pinning = static_cast<baton::Pinning>(given.pinning),
      .max_threads = given.max_threads,
      .stack_size = given.stack_size};
  return Guarded([&] { return ToErrno(baton::Init(options), EBUSY); });
}

int baton_shutdown(int64_t timeout_ns) {
  return Guarded([&] { return ToErrno(baton::Shutdown(After(timeout_ns))); });
}

int baton_executor_create(const baton_executor_options* options_or_null,
                          baton_executor** out) {
  baton_executor_options given = {};
  if (const int error = baton::ReadOptions(options_or_null, given))
    return error;
  if (given.max_concurrency < 0 || given.max_queued < 0 ||
      given.queue_target_ns < 0) {
    return Fail(EINVAL,
                "max_concurrency, max_queued and queue_target_ns must not be "
                "negative");
  }
  if (!InRange(given.priority, BATON_PRIORITY_BACKGROUND)) {
    return baton::BadPriority();
  }
  return Guarded([&] {
    baton::ExecutorOptions options = {
        .max_queued = given.max_queued,
        .priority = static_cast<baton::Priority>(given.priority),
        .name = given.name != nullptr ? given.name : "",
        .queue_target = absl::Nanoseconds(given.queue_target_ns)};
    if (given.max_concurrency != 0) {
      options.max_concurrency = given.max_concurrency;
    }
    return Create(out, options);
  });
}

int baton_executor_schedule(baton_executor* executor, void (*fn)(void*),
                            void* argument) {
  if (executor == nullptr || fn == nullptr) return NullArgument();
  return Guarded([&] {
    return ToErrno(executor->Schedule([fn, argument] {
      const baton::FiberBody body;
      fn(argument);
    }));
  });
}

int baton_executor_drain(baton_executor* executor) {
  if (executor == nullptr) return NullArgument();
  return Guarded([&] { return ToErrno(executor->Drain()); });
}

int baton_executor_cancel(baton_executor* executor) {
  return Call(executor, &baton::Executor::Cancel);
}

void baton_executor_destroy(baton_executor* executor) { delete executor; }

int baton_spawn(void* (*fn)(void*), void* argument, baton_fiber** out) {
  return baton_spawn_with(nullptr, fn, argument, out);
}

int baton_spawn_with(const baton_fiber_options* options_or_null,
                     void* (*fn)(void*), void* argument, baton_fiber** out) {
  if (fn == nullptr || out == nullptr) return NullArgument();
  baton_fiber_options given = {};
  if (const int error = baton::ReadOptions(options_or_null, given))
    return error;
  if (!InRange(given.priority, BATON_PRIORITY_BACKGROUND)) {
    return baton::BadPriority();
  }
  return Guarded([&] {
    auto fiber = std::make_unique<baton_fiber>();
    fiber->handle = baton::Spawn(
        {.name = given.name != nullptr ? given.name : "",
         .deadline =
             After(given.timeout_ns != 0 ? given.timeout_ns : BATON_FOREVER),
         .priority = static_cast<baton::Priority>(given.priority)},
        [fn, argument] {
          const baton::FiberBody body;
          return fn(argument);
        });
    *out = fiber.release();
    return 0;
  });
}

int baton_join(baton_fiber* fiber, void** result_or_null) {
  if (fiber == nullptr) return NullArgument();
  const std::unique_ptr<baton_fiber> owned(fiber);
  try {
    void* const result = fiber->handle.Join();
    if (result_or_null != nullptr) *result_or_null = result;
    return 0;
  } catch (const std::exception& error) {
    return Fail(ECANCELED, error.what());
  }
}

int baton_detach(baton_fiber* fiber) {
  if (fiber == nullptr) return NullArgument();
  fiber->handle.Detach();
  delete fiber;
  return 0;
}

int baton_cancel(baton_fiber* fiber) {
  if (fiber == nullptr) return NullArgument();
  fiber->handle.Cancel();
  return 0;
}

int baton_cancelled() {
  return Guarded([] { return ToErrno(baton::CancelStatus()); });
}

int baton_sleep(int64_t duration_ns) {
  return baton::SleepFor(absl::Nanoseconds(duration_ns)) ? 0
                                                         : baton_cancelled();
}

int baton_yield() {
  baton::Yield();
  return 0;
}

int baton_blocking_begin() {
  baton::regions.Begin();
  return 0;
}

int baton_blocking_end() {
  if (baton::regions.depth == 0) {
    return Fail(EPERM, "baton_blocking_end without baton_blocking_begin");
  }
  baton::regions.End();
  return 0;
}

int baton_mutex_create(baton_mutex** out) { return Create(out); }

void baton_mutex_destroy(baton_mutex* mutex) { delete mutex; }

int baton_mutex_lock(baton_mutex* mutex) {
  return Call(mutex, &baton::Mutex::lock);
}

int baton_mutex_trylock(baton_mutex* mutex) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (mutex == nullptr) return NullArgument();
  return mutex->try_lock() ? 0 : Fail(EBUSY, "the mutex is held");
}

int baton_mutex_unlock(baton_mutex* mutex) {
  return Call(mutex, &baton::Mutex::unlock);
}

int baton_cond_create(baton_cond** out) { return Create(out); }

void baton_cond_destroy(baton_cond* cond) { delete cond; }

int baton_cond_wait(baton_cond* cond, baton_mutex* mutex, int64_t timeout_ns) {
  if (cond == nullptr || mutex == nullptr) return NullArgument();
  return Guarded([&] {
    mutex->AssertHeld();
    return ToErrno(cond->Wait(*mutex, After(timeout_ns)));
  });
}

int baton_cond_signal(baton_cond* cond) {
  return Call(cond, &baton::CondVar::Signal);
}

int baton_cond_broadcast(baton_cond* cond) {
  return Call(cond, &baton::CondVar::SignalAll);
}

int baton_switchto_self(baton_switchto_thread** out) {
  return Guarded([&] {
    return Create(out, baton_switchto_thread{baton::switchto::Self()});
  });
}

void baton_switchto_release(baton_switchto_thread* thread) { delete thread; }

int baton_switchto_wait(int64_t timeout_ns) {
  return Guarded([&] {
    return baton::switchto::Wait(After(timeout_ns))
               ? 0
               : Fail(ETIMEDOUT, "no permit came in time");
  });
}

int baton_switchto_resume(const baton_switchto_thread* thread) {
  if (thread == nullptr) return NullArgument();
  baton::switchto::Resume(thread->thread);
  return 0;
}

int baton_switchto_switch(const baton_switchto_thread* thread,
                          int64_t timeout_ns) {
  if (thread == nullptr) return NullArgument();
  return Guarded([&] {
    return baton::switchto::Switch(thread->thread, After(timeout_ns))
               ? 0
               : Fail(ETIMEDOUT, "no permit came in time");
  });
}
