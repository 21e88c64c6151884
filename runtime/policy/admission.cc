#include "runtime/policy/admission.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/policy/params.h"

namespace baton::internal {

int Admission::Opened(Kind kind, int64_t now) {
  const int index = FindOrAdd(kind, now);
  if (index == kNoLane) return kNoLane;
  Lane& lane = lanes_[index];
  // A fiber that waits and then computes again must not begin a new pause.
  if (lane.withheld == 0 || lane.started != 0) lane.opened_at = now;
  ++lane.open;
  lane.gap += (std::exchange(lane.started, 0) - lane.gap) / 8;
  return index;
}

void Admission::Mistaken(int lane) { lanes_[lane].gap *= 8.0 / 7; }

void Admission::Closed(int lane, int64_t ended_at) {
  --lanes_[lane].open;
  if (ended_at != 0) lanes_[lane].ended_at = ended_at;
}

void Admission::Branched(Kind kind, int64_t now) {
  const int index = FindOrAdd(kind, now);
  if (index == kNoLane) return;
  lanes_[index].opened_at = now;
  lanes_[index].branched = true;
}

int Admission::Piled(Kind kind, int64_t now) {
  const int index = FindOrAdd(kind, now);
  if (index != kNoLane) lanes_[index].pile.Joined(now);
  return index;
}

int Admission::Withhold(Kind kind, int joins, int64_t now, bool background) {
  const int index = Find(kind);
  if (index == kNoLane) return kNoLane;
  Lane& lane = lanes_[index];
  lane.background = background;
  if (lane.withheld == 0 && now >= OpensAt(lane, joins, now)) {
    ++lane.started;
    lane.pile.Started(now);
    return kNoLane;
  }
  ++lane.withheld;
  return index;
}

int Admission::Release(int joins, int64_t now) {
  for (int i = 0; i < kLanes; ++i) {
    Lane& lane = lanes_[last_released_ = (last_released_ + 1) % kLanes];
    if (lane.withheld == 0 || now < OpensAt(lane, joins, now)) continue;
    --lane.withheld;
    ++lane.started;
    lane.pile.Started(now);
    if (lane.background) {
      BackgroundStarted(now);
      BackgroundRunBegan(now);
    }
    return last_released_;
  }
  return kNoLane;
}

void Admission::NotStarted(Kind kind) {
  const int index = Find(kind);
  if (index == kNoLane) return;
  Lane& lane = lanes_[index];
  if (lane.started > 0) --lane.started;
  lane.pile.NotStarted();
}

void Admission::BackgroundRunBegan(int64_t now) {
  background_due_ =
      std::min(now + std::min(slice_, kCalmPeriod), background_overdue());
}

bool Admission::Admits(Kind kind, int joins, int64_t now) const {
  const int index = Find(kind);
  return index == kNoLane || (lanes_[index].withheld == 0 &&
                              now >= OpensAt(lanes_[index], joins, now));
}

int64_t Admission::NextRelease(int joins, int64_t now) const {
  int64_t next = INT64_MAX;
  for (const Lane& lane : lanes_) {
    if (lane.withheld != 0) next = std::min(next, OpensAt(lane, joins, now));
  }
  return next;
}

bool Admission::Unused(int joins) const {
  return std::none_of(lanes_.begin(), lanes_.end(),
                      [&](const Lane& lane) { return lane.InUse(joins); });
}

int Admission::Find(Kind kind) const {
  for (int i = 0; i < kLanes; ++i) {
    if (lanes_[i].kind == kind) return i;
  }
  return kNoLane;
}

// A new kind gets the unused lane that has been so the longest.
int Admission::FindOrAdd(Kind kind, int64_t now) {
  int index = Find(kind);
  if (index == kNoLane) {
    for (int i = 0; i < kLanes; ++i) {
      if (lanes_[i].InUse(0)) continue;
      if (index == kNoLane || lanes_[i].opened_at < lanes_[index].opened_at) {
        index = i;
      }
    }
    if (index == kNoLane) return kNoLane;
    lanes_[index] = {.kind = kind, .ended_at = now - kStall};
  }
  return index;
}

int64_t Admission::OpensAt(const Lane& lane, int joins, int64_t now) const {
  // Holding back a long job also holds back the short ones that follow it. But
  // background jobs can wait, and on a busy CPU even short ones stay open.
  const double gap = lane.background ? std::min(lane.gap, 1.0) : lane.gap;
  const double excess =
      std::max(lane.open / std::sqrt(gap + 1) - kFreelyOpen, 0.0);
  // Steep, since fibers that share a CPU end late, and more open until one has.
  const double cube = excess * excess * excess;
  // If none is ending, waiting for that is no use.
  const int64_t longest =
      now - lane.ended_at < kStall ? kStall : kStall / kLeastShare;
  const auto pause = static_cast<int64_t>(std::min(
      static_cast<double>(slice_) * cube * cube, static_cast<double>(longest)));
  // Background jobs take no slot, so they would all leave the lane at once.
  const bool one_by_one = lane.background && lane.withheld != 0;
  return std::max(
      {lane.opened_at +
           std::max(pause, lane.branched ? BranchPause(joins, slice_) : 0),
       lane.pile.OpensAt(), one_by_one ? background_due_ : 0});
}

}  // namespace baton::internal
