#include "runtime/core/backlog.h"

namespace baton::internal {

void Backlog::Reset(int64_t slice) {
  BATON_CHECK(empty());
  const Guard guard(lock_);
  admission_ = Admission(slice);
}

int Backlog::Opened(Kind kind, int64_t now) {
  const Guard guard(lock_);
  in_use_.store(true, std::memory_order_relaxed);
  return admission_.Opened(kind, now);
}

void Backlog::Mistaken(int lane) {
  const Guard guard(lock_);
  admission_.Mistaken(lane);
}

void Backlog::Closed(int lane, int64_t ended_at) {
  const Guard guard(lock_);
  admission_.Closed(lane, ended_at);
}

void Backlog::Branched(Kind kind, int64_t now) {
  const Guard guard(lock_);
  in_use_.store(true, std::memory_order_relaxed);
  admission_.Branched(kind, now);
}

int Backlog::Piled(Kind kind, int64_t now) {
  const Guard guard(lock_);
  in_use_.store(true, std::memory_order_relaxed);
  return admission_.Piled(kind, now);
}

void Backlog::Unpiled(int lane, int64_t waited) {
  const Guard guard(lock_);
  admission_.Unpiled(lane, waited);
}

bool Backlog::WithholdLocked(Job* entry, int joins, int64_t now) {
  const Guard guard(lock_);
  const int lane = admission_.Withhold(
      KindOf(*entry), joins, now, entry->priority == Priority::kBackground);
  if (lane == Admission::kNoLane) {
    in_use_.store(!admission_.Unused(joins), std::memory_order_relaxed);
    return false;
  }
  lanes_[lane].Push(entry);
  size_.fetch_add(1, std::memory_order_relaxed);
  return true;
}

Job* Backlog::Release(int joins, int64_t now) {
  const Guard guard(lock_);
  const int lane = admission_.Release(joins, now);
  return lane != Admission::kNoLane ? Pop(lanes_[lane]) : nullptr;
}

void Backlog::NotStarted(Kind kind) {
  if (!in_use_.load(std::memory_order_relaxed)) return;
  const Guard guard(lock_);
  admission_.NotStarted(kind);
}

void Backlog::WithholdBackground(Job* entry) {
  const Guard guard(lock_);
  background_.Push(entry);
  size_.fetch_add(1, std::memory_order_relaxed);
}

Job* Backlog::ReleaseBackground(int64_t now) {
  const Guard guard(lock_);
  if (background_.empty() || now < admission_.background_due()) return nullptr;
  if (!IsStale(background_.front())) {
    admission_.BackgroundStarted(now);
    admission_.BackgroundRunBegan(now);
  }
  return Pop(background_);
}

bool Backlog::BackgroundIsOverdue(int64_t now) {
  if (empty()) return false;
  const Guard guard(lock_);
  return !background_.empty() && now >= admission_.background_overdue();
}

void Backlog::BackgroundRunBegan(int64_t now) {
  const Guard guard(lock_);
  admission_.BackgroundRunBegan(now);
}

void Backlog::NoBackgroundRunIsFresh() {
  const Guard guard(lock_);
  admission_.NoBackgroundRunIsFresh();
}

Job* Backlog::StealFor(Backlog& thief, int64_t now) {
  for (int lane = 0; lane < Admission::kLanes && !empty(); ++lane) {
    Kind kind = 0;
    {
      const Guard guard(lock_);
      if (lanes_[lane].empty()) continue;
      kind = KindOf(*static_cast<Job*>(lanes_[lane].front()));
    }
    {
      const Guard guard(thief.lock_);
      if (!thief.admission_.Admits(kind, 0, now)) continue;
    }
    const Guard guard(lock_);
    if (lanes_[lane].empty()) continue;
    admission_.Stolen(lane);
    return Pop(lanes_[lane]);
  }
  if (empty()) return nullptr;
  {
    const Guard guard(thief.lock_);
    if (now < thief.admission_.background_due() || !thief.empty()) {
      return nullptr;
    }
  }
  const Guard guard(lock_);
  return background_.empty() ? nullptr : Pop(background_);
}

Job* Backlog::Pop(RunList& list) {
  size_.fetch_sub(1, std::memory_order_relaxed);
  return static_cast<Job*>(list.Pop());
}

}  // namespace baton::internal
