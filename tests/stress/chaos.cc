#include "tests/stress/chaos.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <vector>

#include "tests/stress/resources.h"

namespace baton::stress {
namespace {

// Relaxed throughout: chaos must not order what the scheduler fails to.
constexpr auto kRelaxed = std::memory_order_relaxed;

std::atomic<int> delay_one_in;
std::atomic<uint64_t> delay_state;
std::atomic<bool> refusing_threads;

std::atomic<uint64_t> delays;
std::atomic<uint64_t> signals;
std::atomic<uint64_t> migrations;
std::atomic<uint64_t> masks;
std::atomic<uint64_t> refused_threads;

// Async-signal-safe.
void MaybeDelay() {
  const int one_in = delay_one_in.load(kRelaxed);
  if (one_in == 0) return;
  // Not one atomic step, which would be a fence. A repeated draw is harmless.
  Random random(delay_state.load(kRelaxed));
  delay_state.store(random.Next(), kRelaxed);
  if (!random.OneIn(one_in)) return;
  delays.fetch_add(1, kRelaxed);
  const int saved_errno = errno;
  if (random.OneIn(8)) {
    Block(random.Micros(300));
  } else if (random.OneIn(4)) {
    sched_yield();
  } else {
    Burn(random.Micros(20));
  }
  errno = saved_errno;
}

void CountSignal(int) { signals.fetch_add(1, kRelaxed); }

// Moves `thread` to one of the `allowed` CPUs. Half of the time it stays pinned
// there, which is not where baton believes it to be.
void Migrate(pid_t thread, const cpu_set_t& allowed, Random& random) {
  int cpu = -1;
  for (int skip = random.Below(CPU_COUNT(&allowed)); skip >= 0; --skip) {
    do ++cpu;
    while (!CPU_ISSET(cpu, &allowed));
  }
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(cpu, &one);
  if (sched_setaffinity(thread, sizeof one, &one) != 0) return;
  migrations.fetch_add(1, kRelaxed);
  if (random.OneIn(2)) sched_setaffinity(thread, sizeof allowed, &allowed);
}

// Confines every thread but the main one to some of `all`, and returns those.
cpu_set_t Resize(const cpu_set_t& all, Random& random) {
  cpu_set_t some = all;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &all) && random.OneIn(2)) CPU_CLR(cpu, &some);
  }
  if (CPU_COUNT(&some) == 0) some = all;
  for (const pid_t thread : ListThreads()) {
    if (thread != getpid()) sched_setaffinity(thread, sizeof some, &some);
  }
  masks.fetch_add(1, kRelaxed);
  return some;
}

}  // namespace

void InstallSignalHandlers() {
  struct sigaction action = {};  // No SA_RESTART: every sleep sees EINTR.
  action.sa_handler = CountSignal;
  STRESS_CHECK(sigaction(SIGUSR1, &action, nullptr) == 0);
  STRESS_CHECK(sigaction(SIGURG, &action, nullptr) == 0);
}

ChaosCounts CountChaos() {
  return {delays.load(kRelaxed), signals.load(kRelaxed),
          migrations.load(kRelaxed), masks.load(kRelaxed),
          refused_threads.load(kRelaxed)};
}

Chaos::Chaos(const ChaosOptions& options, Random random) {
  delay_state.store(random.Next(), kRelaxed);
  delay_one_in.store(options.delay_one_in, kRelaxed);
  thread_ = std::thread(&Chaos::Harass, this, options, random);
}

Chaos::~Chaos() {
  stop_.store(true, kRelaxed);
  thread_.join();
  delay_one_in.store(0, kRelaxed);
  refusing_threads.store(false, kRelaxed);
}

void Chaos::Harass(const ChaosOptions& options, Random random) {
  const pid_t process = getpid();
  cpu_set_t all;
  STRESS_CHECK(sched_getaffinity(0, sizeof all, &all) == 0);
  cpu_set_t allowed = all;
  while (!stop_.load(kRelaxed)) {
    if (options.resizing && random.OneIn(8)) allowed = Resize(all, random);
    refusing_threads.store(options.failing_threads && random.OneIn(3),
                           kRelaxed);
    const std::vector<pid_t> threads = ListThreads();
    for (int i = 0; i < 20; ++i) {
      Block(random.Micros(400));
      const pid_t thread = threads[random.Next() % threads.size()];
      // The main thread's mask is the one that the next runtime starts with.
      // The empty signal shows that the id is still one of this process's.
      if (thread == process || tgkill(process, thread, 0) != 0) continue;
      if (options.migration && random.OneIn(2)) {
        Migrate(thread, allowed, random);
      }
      if (options.signals) {
        tgkill(process, thread, random.OneIn(4) ? SIGURG : SIGUSR1);
      }
    }
  }
}

// The linker's --wrap sends baton's calls here. std::thread's are not affected.
extern "C" decltype(pthread_create) __real_pthread_create;
extern "C" int __wrap_pthread_create(pthread_t* thread,
                                     const pthread_attr_t* attributes,
                                     void* (*body)(void*), void* argument) {
  if (refusing_threads.load(kRelaxed)) {
    refused_threads.fetch_add(1, kRelaxed);
    return EAGAIN;
  }
  return __real_pthread_create(thread, attributes, body, argument);
}

}  // namespace baton::stress

namespace baton::internal {

void ChaosPoint() { stress::MaybeDelay(); }

}  // namespace baton::internal
