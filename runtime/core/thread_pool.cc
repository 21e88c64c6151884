#include "runtime/core/thread_pool.h"

#include "runtime/core/slot_table.h"
#include "runtime/policy/threads.h"

namespace baton::internal {

Worker* ThreadPool::Take(Slot& slot) {
  if (Worker* worker = slot.cache.PopBack()) return worker;
  Worker* worker = spares_.PopBack();
  while (worker == nullptr) {
    Slot* other = FindStocked(slot);
    if (other == nullptr) break;
    worker = other->cache.PopFront();
    if (worker != nullptr && !other->cache.empty()) return worker;
  }
  if (runtime.threads.load(std::memory_order_relaxed) < limit()) {
    runtime.spawner_permit.Resume();  // Few may be left.
  }
  return worker;
}

void ThreadPool::Put(Worker& worker, Slot* slot) {
  const bool cached = !worker.demoted && slot != nullptr &&
                      !slot->retired.load(std::memory_order_relaxed);
  (cached           ? slot->cache
   : worker.demoted ? demoted_
                    : spares_)
      .PushBack(&worker);
  // Pairs with the fence before a slot's last look at CanStartDeferred.
  Fence();
  if (cached) stocked_.Add(slot->index);
}

Slot* ThreadPool::FindStocked(const Slot& slot) {
  return FindNear(slot, stocked_, &Seat::steal_from, [&](Slot& other) {
    const auto has_thread = [&] { return !other.cache.empty(); };
    return has_thread() || stocked_.RemoveUnless(other.index, has_thread);
  });
}

bool ThreadPool::HasRoom() const {
  if (runtime.threads.load(std::memory_order_relaxed) <= limit()) return true;
  const uint64_t finished = runtime.Total(Counter::kFinished);
  return runtime.Total(Counter::kStarted) - finished <
         static_cast<uint64_t>(limit());
}

void ThreadPool::Defer(Job* entry) {
  lock_.lock();
  EntriesOf(entry->priority).Push(entry);
  const bool first = deferred_.fetch_add(1) == 0;
  lock_.unlock();
  if (first) runtime.spawner_permit.Resume();
}

void ThreadPool::DeferClaimed(Job* job) {
  lock_.lock();
  job->next_urgent = claimed_.exchange(job, std::memory_order_relaxed);
  deferred_.fetch_add(1);
  lock_.unlock();
  runtime.spawner_permit.Resume();
}

Job* ThreadPool::TakeClaimed() {
  if (!has_claimed()) return nullptr;
  const Guard guard(lock_);
  Job* job = claimed_.load(std::memory_order_relaxed);
  if (job == nullptr) return nullptr;
  claimed_.store(job->next_urgent, std::memory_order_relaxed);
  deferred_.fetch_sub(1, std::memory_order_relaxed);
  return job;
}

RunList& ThreadPool::NextEntries() {
  size_t next = FirstClassForThread(entries_taken());
  for (size_t i = 0; i < entries_.size() && entries_[next].empty(); ++i) {
    next = (next + 1) % entries_.size();
  }
  return entries_[next];
}

bool ThreadPool::BackgroundIsNext() {
  if (!has_deferred()) return false;
  const Guard guard(lock_);
  const RunList& next = NextEntries();
  return !next.empty() && &next == &EntriesOf(Priority::kBackground);
}

Job* ThreadPool::TakeEntry() {
  const Guard guard(lock_);
  return Pop(NextEntries());
}

Job* ThreadPool::TakeBackgroundEntry() {
  const Guard guard(lock_);
  return Pop(EntriesOf(Priority::kBackground));
}

bool ThreadPool::HasEntry(Priority priority) {
  if (!has_deferred()) return false;
  const Guard guard(lock_);
  return !EntriesOf(priority).empty();
}

Job* ThreadPool::Pop(RunList& entries) {
  auto* entry = static_cast<Job*>(entries.Pop());
  if (entry == nullptr) return nullptr;
  deferred_.fetch_sub(1, std::memory_order_relaxed);
  if (!entry->stale()) entries_taken_.fetch_add(1, std::memory_order_relaxed);
  return entry;
}

}  // namespace baton::internal
