/* The C interface, from C11. */

#define _POSIX_C_SOURCE 200809L

#include <baton/c.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

static atomic_int failures;

#define EXPECT_EQ(actual, expected) \
  expect_eq((long)(actual), (long)(expected), #actual, __LINE__)
#define EXPECT_OK(call) EXPECT_EQ(call, 0)
#define EXPECT_ERROR(call, error, text) \
  (EXPECT_EQ(call, error), EXPECT_EQ(!strstr(baton_last_error(), text), 0))

static void expect_eq(long actual, long expected, const char* what, int line) {
  if (actual == expected) return;
  printf("line %d: %s is %ld, not %ld; the last error was \"%s\"\n", line, what,
         actual, expected, baton_last_error());
  ++failures;
}

/* Programs that were built earlier depend on these. */
_Static_assert(offsetof(baton_options, stack_size) == 32, "ABI");
_Static_assert(offsetof(baton_executor_options, queue_target_ns) == 32, "ABI");
_Static_assert(offsetof(baton_fiber_options, timeout_ns) == 24, "ABI");

static void* identity(void* argument) { return argument; }
static void count(void* counter) { ++*(atomic_int*)counter; }
static void sleep_until_cancelled(void* error) {
  *(int*)error = baton_sleep(BATON_FOREVER);
  EXPECT_EQ(baton_cancelled(), *(int*)error);
}
static void* sleeper(void* error) {
  sleep_until_cancelled(error);
  return NULL;
}

static int run_fiber(void* (*fn)(void*), void* argument) {
  baton_fiber* fiber = NULL;
  EXPECT_OK(baton_spawn(fn, argument, &fiber));
  return baton_join(fiber, NULL);
}

static void* shut_down_inside(void* unused) {
  EXPECT_EQ(baton_shutdown(0), EDEADLK);
  return unused;
}

static void init_checks_its_options(void) {
  baton_options options = {sizeof options, .slots = -1};
  EXPECT_ERROR(baton_init(&options), EINVAL, "slots");
  options = (baton_options){sizeof options, .preemption = 4};
  EXPECT_ERROR(baton_init(&options), EINVAL, "preemption");
  options = (baton_options){sizeof options, .pinning = -1};
  EXPECT_ERROR(baton_init(&options), EINVAL, "pinning");
  options = (baton_options){0, .slots = 1};
  EXPECT_ERROR(baton_init(&options), EINVAL, "sizeof");
  options.size = sizeof options;
  EXPECT_OK(baton_init(&options));
  EXPECT_EQ(baton_init(NULL), EBUSY);
  EXPECT_OK(run_fiber(shut_down_inside, NULL));
}

static void options_may_be_older_or_newer(void) {
  struct {
    baton_executor_options known;
    int64_t later;
  } newer = {{sizeof newer, .max_queued = -1}, 0};
  baton_executor* executor = NULL;
  EXPECT_ERROR(baton_executor_create(&newer.known, &executor), EINVAL,
               "max_queued");
  newer.known.size = offsetof(baton_executor_options, max_queued);
  EXPECT_OK(baton_executor_create(&newer.known, &executor));
  baton_executor_destroy(executor);

  newer.known = (baton_executor_options){.size = sizeof newer};
  EXPECT_OK(baton_executor_create(&newer.known, &executor));
  baton_executor_destroy(executor);
  executor = NULL;
  newer.later = 1;
  EXPECT_ERROR(baton_executor_create(&newer.known, &executor), EINVAL, "lacks");
  EXPECT_EQ(executor == NULL, 1);
}

static void null_is_refused(void) {
  baton_fiber* fiber = NULL;
  EXPECT_ERROR(baton_spawn(NULL, NULL, &fiber), EINVAL, "null");
  const int results[] = {baton_spawn(identity, NULL, NULL),
                         baton_join(NULL, NULL),
                         baton_detach(NULL),
                         baton_cancel(NULL),
                         baton_executor_create(NULL, NULL),
                         baton_executor_schedule(NULL, count, NULL),
                         baton_executor_drain(NULL),
                         baton_executor_cancel(NULL),
                         baton_mutex_create(NULL),
                         baton_mutex_lock(NULL),
                         baton_mutex_trylock(NULL),
                         baton_cond_wait(NULL, NULL, 0),
                         baton_switchto_self(NULL),
                         baton_switchto_resume(NULL),
                         baton_switchto_switch(NULL, 0)};
  for (size_t i = 0; i < sizeof results / sizeof *results; ++i) {
    EXPECT_EQ(results[i], EINVAL);
  }
  baton_executor_destroy(NULL);
  baton_mutex_destroy(NULL);
}

static void drain_inside(void* executor) {
  EXPECT_EQ(baton_executor_drain(executor), EDEADLK);
}

static void executor_runs_what_it_accepts(void) {
  baton_executor_options options = {sizeof options, .max_concurrency = 1,
                                    .max_queued = 2, .name = "c"};
  baton_executor* executor = NULL;
  atomic_int ran = 0;
  int error = 0;
  EXPECT_OK(baton_executor_create(&options, &executor));
  EXPECT_OK(baton_executor_schedule(executor, sleep_until_cancelled, &error));
  EXPECT_OK(baton_executor_schedule(executor, count, &ran));
  EXPECT_OK(baton_executor_schedule(executor, drain_inside, executor));
  EXPECT_ERROR(baton_executor_schedule(executor, count, &ran), EAGAIN, "full");
  EXPECT_OK(baton_executor_cancel(executor));
  EXPECT_OK(baton_executor_drain(executor));
  EXPECT_EQ(error, ECANCELED);
  EXPECT_EQ(ran, 1);
  baton_executor_destroy(executor);
}

static void* count_and_return(void* counter) {
  count(counter);
  return NULL;
}

static void fibers_join_and_detach(void) {
  baton_fiber* fiber = NULL;
  void* result = NULL;
  atomic_int ran = 0;
  EXPECT_OK(baton_spawn(identity, &ran, &fiber));
  EXPECT_OK(baton_join(fiber, &result));
  EXPECT_EQ(result == &ran, 1);
  EXPECT_OK(baton_spawn(count_and_return, &ran, &fiber));
  EXPECT_OK(baton_detach(fiber));
  EXPECT_OK(baton_shutdown(BATON_FOREVER));
  EXPECT_EQ(ran, 1);
}

static void cancellation_ends_a_sleep(void) {
  baton_fiber* fiber = NULL;
  int error = 0;
  EXPECT_OK(baton_cancelled());
  EXPECT_OK(baton_sleep(1000));
  EXPECT_OK(baton_spawn(sleeper, &error, &fiber));
  EXPECT_EQ(baton_shutdown(0), ETIMEDOUT);
  EXPECT_OK(baton_cancel(fiber));
  EXPECT_OK(baton_join(fiber, NULL));
  EXPECT_EQ(error, ECANCELED);

  baton_fiber_options options = {sizeof options, .priority = 4};
  EXPECT_ERROR(baton_spawn_with(&options, sleeper, &error, &fiber), EINVAL,
               "priority");
  options.priority = BATON_PRIORITY_HIGH;
  options.timeout_ns = 1000000;
  EXPECT_OK(baton_spawn_with(&options, sleeper, &error, &fiber));
  EXPECT_OK(baton_join(fiber, NULL));
  EXPECT_EQ(error, ETIMEDOUT);
}

static void* leave_a_region_open(void* unused) {
  EXPECT_EQ(baton_blocking_end(), EPERM);
  EXPECT_OK(baton_blocking_begin());
  EXPECT_OK(baton_blocking_begin());
  EXPECT_OK(baton_yield());
  EXPECT_OK(baton_blocking_end());
  return unused;
}

/* Later fibers get the same threads. */
static void a_fiber_ends_its_regions(void) {
  for (int i = 0; i < 50; ++i) EXPECT_OK(run_fiber(leave_a_region_open, NULL));
}

enum { kPlayers = 4, kTurns = 1000 };
static baton_mutex* mutex;
static baton_cond* turned;
static int turn;

static void* take_turns(void* player) {
  EXPECT_OK(baton_mutex_lock(mutex));
  for (int mine = *(int*)player; mine < kTurns; mine += kPlayers) {
    while (turn != mine)
      EXPECT_OK(baton_cond_wait(turned, mutex, BATON_FOREVER));
    ++turn;
    EXPECT_OK(baton_cond_broadcast(turned));
  }
  EXPECT_OK(baton_mutex_unlock(mutex));
  return NULL;
}

static void* find_it_held(void* unused) {
  EXPECT_EQ(baton_mutex_trylock(mutex), EBUSY);
  return unused;
}

static void fibers_and_threads_share_a_mutex(void) {
  int players[kPlayers] = {0, 1, 2, 3};
  baton_fiber* fibers[kPlayers];
  EXPECT_OK(baton_mutex_create(&mutex));
  EXPECT_OK(baton_cond_create(&turned));
  for (int i = 1; i < kPlayers; ++i) {
    EXPECT_OK(baton_spawn(take_turns, &players[i], &fibers[i]));
  }
  take_turns(&players[0]);
  for (int i = 1; i < kPlayers; ++i) EXPECT_OK(baton_join(fibers[i], NULL));
  EXPECT_EQ(turn, kTurns);

  EXPECT_OK(baton_mutex_trylock(mutex));
  EXPECT_OK(baton_cond_signal(turned));
  EXPECT_EQ(baton_cond_wait(turned, mutex, 1000), ETIMEDOUT);
  EXPECT_OK(run_fiber(find_it_held, NULL));
  EXPECT_OK(baton_mutex_unlock(mutex));
  baton_cond_destroy(turned);
  baton_mutex_destroy(mutex);
}

static baton_switchto_thread* first;
static baton_switchto_thread* second;

static void* switch_back(void* steps) {
  EXPECT_OK(baton_switchto_self(&second));
  *(int*)steps = 1;
  EXPECT_OK(baton_switchto_switch(first, BATON_FOREVER));
  *(int*)steps *= 3;
  EXPECT_OK(baton_switchto_resume(first));
  return NULL;
}

static void threads_switch_to_each_other(void) {
  pthread_t thread;
  int steps = 0;
  EXPECT_EQ(baton_switchto_wait(0), ETIMEDOUT);
  EXPECT_OK(baton_switchto_self(&first));
  EXPECT_OK(pthread_create(&thread, NULL, switch_back, &steps));
  EXPECT_OK(baton_switchto_wait(BATON_FOREVER));
  steps += 1;
  EXPECT_OK(baton_switchto_switch(second, BATON_FOREVER));
  EXPECT_EQ(steps, 6);
  EXPECT_OK(pthread_join(thread, NULL));
  EXPECT_OK(baton_switchto_resume(second));
  baton_switchto_release(first);
  baton_switchto_release(second);
}

static void run(void (*test)(void), const char* name) {
  const int before = failures;
  test();
  EXPECT_OK(baton_shutdown(BATON_FOREVER));
  printf("[%s] %s\n", failures == before ? "       OK " : "  FAILED  ", name);
}
#define RUN(test) run(test, #test)

int main(void) {
  RUN(init_checks_its_options);
  RUN(options_may_be_older_or_newer);
  RUN(null_is_refused);
  RUN(executor_runs_what_it_accepts);
  RUN(fibers_join_and_detach);
  RUN(cancellation_ends_a_sleep);
  RUN(a_fiber_ends_its_regions);
  RUN(fibers_and_threads_share_a_mutex);
  RUN(threads_switch_to_each_other);
  return failures != 0;
}
