#include "runtime/core/hold.h"

#include <algorithm>

#include "runtime/base/probes.h"
#include "runtime/core/runtime.h"
#include "runtime/core/wake.h"
#include "runtime/policy/params.h"
#include "runtime/policy/takeover.h"

namespace baton::internal {
namespace {

bool ToScheduling(Slot& slot, uint64_t word) {
  return slot.word.compare_exchange_strong(
      word, MakeWord(EpochOf(word), SlotState::kScheduling));
}

// Lets thieves find the slot's withheld jobs, and has its watchdog look when
// the next is due.
void CoverBacklog(Slot& slot, int64_t now) {
  if (slot.backlog.empty()) return;
  runtime.surplus.Add(slot.index);
  const int64_t due = slot.NextRelease(now);
  due <= now ? AlertWatchdog(slot) : WakeWatchdogBy(slot, due);
}

}  // namespace

Hold Hold::Claim(Slot& slot) {
  const uint64_t word = slot.word.load();
  return StateOf(word) == SlotState::kIdle && ToScheduling(slot, word)
             ? Hold(slot)
             : Hold();
}

Hold Hold::Enter(Slot& slot, uint64_t run) {
  BATON_CHECK(StateOf(run) == SlotState::kRunning);
  return ToScheduling(slot, run) ? Hold(slot) : Hold();
}

Hold Hold::Retake(Slot& slot, uint64_t run, const Pulse& pulse) {
  BATON_CHECK(StateOf(run) == SlotState::kRunning);
  Chaos();
  const Guard guard(slot.loose.lock);
  if (!ToScheduling(slot, run)) return {};
  Hold hold(slot);
  Worker& holder = *slot.holder.load(kRelaxed);
  holder.long_run.pulse = pulse.Unjudged();
  holder.long_run.first_cpu_time = pulse.cpu_time();
  holder.long_run.lost_young = LostYoung(
      hold.now() - slot.run_start.load(kRelaxed), runtime.config->slice);
  slot.loose.Add(holder);
  slot.counters.Add(Counter::kRetakes);
  holder.state.store(FiberState::kRetaken, kRelaxed);
  // In the modes that stop fibers, it queues for a slot at its next baton call.
  if (runtime.config->stops_fibers()) holder.attention.store(true);
  BATON_PROBE(retake, holder.id(), slot.index, holder.thread_id(),
              pulse.last() == Pulse::kComputing ? 0 : 1);
  return hold;
}

uint64_t Hold::NextRun(Slot& slot, Worker& worker, FiberState state) const {
  const uint64_t word = slot.word.load(kRelaxed);
  BATON_CHECK(StateOf(word) == SlotState::kScheduling);
  BATON_CHECK(worker.job != nullptr && worker.run.load() == 0);
  const uint64_t run = MakeWord(EpochOf(word) + 1, SlotState::kRunning);
  worker.slot = &slot;
  worker.run.store(run, kRelaxed);
  worker.arrived.store(false, kRelaxed);
  worker.run_start = now_;
  worker.attention.store(false, kRelaxed);
  worker.Show(state, now_);
  return run;
}

void Hold::BeginLoose(Worker& worker) {
  const Pulse pulse(kernel::ThreadCpuTime(worker.thread_id()), now_);
  const Guard guard(slot_->loose.lock);
  const uint64_t run = NextRun(*slot_, worker, FiberState::kRetaken);
  slot_->word.store(MakeWord(EpochOf(run), SlotState::kScheduling), kRelaxed);
  worker.long_run.pulse = pulse;
  worker.long_run.first_cpu_time = pulse.cpu_time();
  slot_->loose.Add(worker);
}

void Hold::Begin(Worker& worker, bool on_spare_time) && {
  Slot& slot = *std::exchange(slot_, nullptr);
  const uint64_t run = NextRun(slot, worker, FiberState::kRunning);
  const bool high = worker.priority == Priority::kHigh;
  slot.holder.store(&worker, std::memory_order_release);
  slot.run_start.store(now_, kRelaxed);
  slot.on_spare_time.store(on_spare_time, kRelaxed);
  slot.priority.store(worker.priority, kRelaxed);
  // A program that asks for long slices means to keep them.
  slot.outrankable.store(!high && !slot.holder_state_.order.normal_has_turn() &&
                             runtime.config->slice <= kCalmPeriod,
                         kRelaxed);
  slot.word.store(run, std::memory_order_release);
  Fence();
  Chaos();
  Cover(slot);
  CoverBacklog(slot, now_);
  if (runtime.config->watchdog) WakeWatchdogBy(slot, now_ + 2 * kLazyPeriod);
  if (was_woken_) PassWakeOn(slot);
}

Hold Hold::Release() && {
  Slot& slot = *std::exchange(slot_, nullptr);
  const uint64_t word = slot.word.load(kRelaxed);
  BATON_CHECK(StateOf(word) == SlotState::kScheduling);
  slot.word.store(MakeWord(EpochOf(word), SlotState::kIdle),
                  std::memory_order_release);
  Fence();
  runtime.available.Add(slot.index);
  Chaos();
  CoverBacklog(slot, now_);
  // The kernel may pass over whoever brings the next work.
  if (slot.contended.load(kRelaxed)) AlertWatchdog(slot);
  if (!NewWorkWaits(slot, now_) && slot.queues.preempted.empty() &&
      FindVictim(slot) == nullptr) {
    return {};
  }
  Hold hold = Claim(slot);
  hold ? hold.MarkWoken() : PassWakeOn(slot);
  return hold;
}

}  // namespace baton::internal
