// The constants that tune the scheduler, with what chose them. Times are in
// nanoseconds. Measurements are from `baton bench` on two virtual CPUs.

#ifndef BATON_RUNTIME_POLICY_PARAMS_H_
#define BATON_RUNTIME_POLICY_PARAMS_H_

#include <cstdint>

namespace baton::internal {

// Who runs next.

// The default time slice. A look by the watchdog takes 6 to 15 us from its CPU,
// so looking once a slice costs 3 to 7%.
inline constexpr int64_t kDefaultSlice = 200'000;
// A run shorter than this is over before a fiber could have been moved to an
// idle slot, which takes 10 us.
inline constexpr int64_t kBriefRun = 20'000;
// How long a slot usually needs to get to its next fiber, or a thread in a
// burst to queue its next job. Others leave it alone for that long.
inline constexpr int64_t kPatience = 5'000;
// Preempted fibers get a slice for this many that others use. They take turns
// with each other, and a lower class gets its turn, after the square of that. A
// preemption by signal costs 50 us.
inline constexpr int kShare = 4;
inline constexpr int kLeastShare = kShare * kShare;
// About what it costs to sleep and be woken from another CPU.
inline constexpr int64_t kSpinTime = 40'000;

// How much is open at once.

// Long fibers of one kind that a slot opens without a pause. With one, the CPU
// would idle between the end of a fiber and the start of the next.
inline constexpr int kFreelyOpen = 2;
// Work that has not moved for this long may be what the rest is waiting for.
inline constexpr int64_t kStall = 1'000'000'000;
// A queue that has stood above its target for this many targets is overloaded,
// and not just passing a burst. CoDel's target is likewise 5% of its interval.
inline constexpr int kBurstTargets = 20;
// Idle threads end after this long. Creating one takes 33 us.
inline constexpr int64_t kLongIdle = 3'000'000'000;

// When to take a slot.

// The time between looks while no run has lately been long: under 1% of a CPU.
inline constexpr int64_t kCalmPeriod = 800'000;
// The same while nothing waits for the slot, so that stats and dumps come to
// show a blocked fiber as blocked.
inline constexpr int64_t kLazyPeriod = 10'000'000;
// Two long runs within this time make a slot wary, for as long. One alone is as
// likely to be an interrupt or the hypervisor.
inline constexpr int64_t kWaryTime = 50'000'000;
// Idle workers in a wary slot's poller. The kernel passes over a thread that
// has just run, and each further one is another chance. With no more than 8,
// bursts used them up, and the mixed load's p99 was 1.3 ms against 0.45.
inline constexpr int kFollowers = 8;
inline constexpr int kMostFollowers = kFollowers * kFollowers;

// What the kernel is told.

// EEVDF runs the eligible thread with the earliest deadline, which is its
// virtual time plus its slice, and from Linux 6.12 a shorter slice preempts a
// longer. So baton's threads have the shortest that the kernel grants, and long
// runners up to the second of these. A wake-up that is passed over waits for
// one short slice: at 300 us the p99 was a fifth to a half higher. Beside four
// runners, 2% of wake-ups were over 300 us late at the kernel's default, and
// 0.2% at 20 ms.
inline constexpr int64_t kShortKernelSlice = 100'000;
inline constexpr int64_t kLongKernelSlice = 20'000'000;
// Added to a background thread's nice value, for a 70th of the weight. A thread
// that has just run is passed over until the others have had their share: at 10
// that doubled the p99 of requests. SCHED_IDLE does no better than 19, and
// leaves a lock's holder a fifth as much.
inline constexpr int kBackgroundNice = 19;

// Where slots are.

// How often the CPU mask, the quota and other processes' load are read.
// /proc/stat counts in steps of 10 ms, so a shorter window would be noise.
inline constexpr int64_t kReviewPeriod = 250'000'000;
// CPUs' worth of other processes' work that makes a pin harmful.
inline constexpr double kCrowded = 0.3;

}  // namespace baton::internal

#endif  // BATON_RUNTIME_POLICY_PARAMS_H_
