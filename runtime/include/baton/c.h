/* baton for C11. Build with `pkg-config --cflags --libs baton-c`.
 *
 * A fiber is a function that has a kernel thread to itself until it returns, so
 * errno, _Thread_local, pthread locks and blocking calls work as on any thread.
 * An executor takes the place of a pthread pool, and needs no size:
 *
 *   baton_executor* pool;
 *   if (baton_executor_create(NULL, &pool) != 0) die(baton_last_error());
 *   while ((request = next_request()) != NULL) {
 *     if (baton_executor_schedule(pool, handle, request) != 0) reject(request);
 *   }
 *   baton_executor_destroy(pool);
 *
 * Everything works from fibers and from plain threads. A function returns 0 or
 * an errno value: EINVAL for a null pointer or a value out of range, ENOMEM,
 * and those that its comment names. On an error it writes no output.
 *
 * The ABI is stable: a program built with this header runs with every later
 * libbaton-c.so.1. So handles are opaque, and options start with their own
 * size. A field that is zero has its default, as do all if the pointer is null.
 *
 *   baton_executor_options options = {sizeof options, .max_queued = 100};
 *
 * The C++ headers of the same names have the full contracts. */

#ifndef BATON_C_H_
#define BATON_C_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Times are nanoseconds from now. A timeout of zero or less polls. */
#define BATON_FOREVER INT64_MAX

/* Says more about the calling thread's last error, until its next. */
const char* baton_last_error(void);

/* The runtime (runtime.h). The first fiber starts it, so most need neither. */

enum {
  BATON_PREEMPTION_AUTO,
  BATON_PREEMPTION_SIGNAL,
  BATON_PREEMPTION_TICK,
  BATON_PREEMPTION_COOPERATIVE
};
enum { BATON_PINNING_AUTO, BATON_PINNING_ON, BATON_PINNING_OFF };

typedef struct baton_options {
  size_t size;
  int slots;
  int max_threads;
  int preemption;
  int pinning;
  int64_t time_slice_ns;
  size_t stack_size;
} baton_options;

/* EBUSY: it is running already. EAGAIN: its threads could not be created. */
int baton_init(const baton_options* options_or_null);
/* Waits for every fiber. ETIMEDOUT, or EDEADLK from a fiber. */
int baton_shutdown(int64_t timeout_ns);

/* Executors (executor.h). */

enum {
  BATON_PRIORITY_INHERIT,
  BATON_PRIORITY_HIGH,
  BATON_PRIORITY_NORMAL,
  BATON_PRIORITY_BACKGROUND
};

typedef struct baton_executor baton_executor;

typedef struct baton_executor_options {
  size_t size;
  int max_concurrency; /* Tasks under way at once. The default is 1,024. */
  int max_queued;      /* How many more may wait. By default any number. */
  int priority;
  const char* name;        /* For dumps, traces and metrics. It is copied. */
  int64_t queue_target_ns; /* Refuse while tasks would wait for longer. */
} baton_executor_options;

int baton_executor_create(const baton_executor_options* options_or_null,
                          baton_executor** out);
/* Never waits. EAGAIN: it is full or overloaded, and `fn` will not run. */
int baton_executor_schedule(baton_executor* executor, void (*fn)(void*),
                            void* argument);
/* Waits until no task is left. EDEADLK from one of them; ECANCELED or ETIMEDOUT
 * if the calling fiber is cancelled or expires. */
int baton_executor_drain(baton_executor* executor);
/* Cancels all tasks, present and future. They still run. */
int baton_executor_cancel(baton_executor* executor);
/* Waits for all tasks; from one of them it aborts. Accepts null. */
void baton_executor_destroy(baton_executor* executor);

/* Fibers (fiber.h). Join or detach each, once, which frees its handle. */

typedef struct baton_fiber baton_fiber;

typedef struct baton_fiber_options {
  size_t size;
  int priority;
  const char* name;
  int64_t timeout_ns; /* After this it is cancelled. By default never. */
} baton_fiber_options;

int baton_spawn(void* (*fn)(void*), void* argument, baton_fiber** out);
int baton_spawn_with(const baton_fiber_options* options_or_null,
                     void* (*fn)(void*), void* argument, baton_fiber** out);
/* ECANCELED: it ended without returning, as by pthread_exit. Joining oneself
 * aborts with a message. */
int baton_join(baton_fiber* fiber, void** result_or_null);
int baton_detach(baton_fiber* fiber);

/* Cancellation (cancel.h) marks a fiber and its descendants, and ends their
 * sleeps and waits. Nothing is unwound. */
int baton_cancel(baton_fiber* fiber);
/* 0 while the caller may go on, and then ECANCELED or ETIMEDOUT. */
int baton_cancelled(void);
/* ECANCELED or ETIMEDOUT if that cut it short. */
int baton_sleep(int64_t duration_ns);
int baton_yield(void);

/* Between these the fiber is an ordinary thread (preempt.h). They nest, and a
 * fiber that returns ends its regions. EPERM: there is none to end. */
int baton_blocking_begin(void);
int baton_blocking_end(void);

/* A mutex and a condition variable whose waiters pass their slot on
 * (mutex.h, cond_var.h). Locking twice, or unlocking or waiting without holding
 * the mutex, aborts with a message. The destroy functions accept null. */

typedef struct baton_mutex baton_mutex;
typedef struct baton_cond baton_cond;

int baton_mutex_create(baton_mutex** out);
void baton_mutex_destroy(baton_mutex* mutex);
int baton_mutex_lock(baton_mutex* mutex);
int baton_mutex_trylock(baton_mutex* mutex); /* EBUSY */
int baton_mutex_unlock(baton_mutex* mutex);

int baton_cond_create(baton_cond** out);
void baton_cond_destroy(baton_cond* cond);
/* ETIMEDOUT or ECANCELED. The caller then holds the mutex too. */
int baton_cond_wait(baton_cond* cond, baton_mutex* mutex, int64_t timeout_ns);
int baton_cond_signal(baton_cond* cond);
int baton_cond_broadcast(baton_cond* cond);

/* Directed switching between plain threads (switchto.h). Each has one permit,
 * which resume grants and wait consumes. A handle may outlive its thread. */

typedef struct baton_switchto_thread baton_switchto_thread;

int baton_switchto_self(baton_switchto_thread** out);
void baton_switchto_release(baton_switchto_thread* thread);
int baton_switchto_wait(int64_t timeout_ns); /* ETIMEDOUT */
int baton_switchto_resume(const baton_switchto_thread* thread);
/* Resume, then wait. */
int baton_switchto_switch(const baton_switchto_thread* thread,
                          int64_t timeout_ns);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif /* BATON_C_H_ */
