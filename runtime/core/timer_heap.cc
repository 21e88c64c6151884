#include "runtime/core/timer_heap.h"

#include <mutex>
#include <utility>

namespace baton::internal {
namespace {

void Point(Timer** link, Timer* timer) {
  *link = timer;
  if (timer != nullptr) timer->link = link;
}

// Joins two trees; the result's `sibling` and `link` are the caller's to set.
Timer* Meld(Timer* first, Timer* second) {
  if (first == nullptr) return second;
  if (second == nullptr) return first;
  if (second->when < first->when) std::swap(first, second);
  Point(&second->sibling, first->child);
  Point(&first->child, second);
  return first;
}

// Melds siblings in pairs from the left, then the pairs from the right.
Timer* MeldSiblings(Timer* first) {
  Timer* pairs = nullptr;
  while (first != nullptr) {
    Timer* second = first->sibling;
    Timer* rest = second != nullptr ? second->sibling : nullptr;
    Timer* pair = Meld(first, second);
    pair->sibling = std::exchange(pairs, pair);
    first = rest;
  }
  Timer* root = nullptr;
  while (pairs != nullptr) {
    root = Meld(std::exchange(pairs, pairs->sibling), root);
  }
  return root;
}

}  // namespace

void Timer::Stop() {
  if (heap != nullptr) std::exchange(heap, nullptr)->Remove(this);
}

void TimerHeap::Add(Timer* timer) {
  timer->heap = this;
  const std::lock_guard guard(lock_);
  Insert(timer);
  Publish();
}

void TimerHeap::Insert(Timer* timer) {
  timer->child = nullptr;
  SetRoot(Meld(root_, timer));
}

void TimerHeap::Remove(Timer* timer) {
  const std::lock_guard guard(lock_);
  if (timer->link != nullptr) Unlink(timer);
  Publish();
}

void TimerHeap::FireOne(int64_t now) {
  const std::lock_guard guard(lock_);
  Timer* timer = root_;
  if (timer == nullptr || timer->when > now) return;
  Unlink(timer);
  timer->when = timer->fire(timer);
  if (timer->when != kNever) Insert(timer);
  // Only now, lest the watchdog see neither time of a timer that fires again.
  Publish();
}

void TimerHeap::Unlink(Timer* timer) {
  Point(std::exchange(timer->link, nullptr), timer->sibling);
  SetRoot(Meld(root_, MeldSiblings(timer->child)));
}

void TimerHeap::SetRoot(Timer* root) {
  Point(&root_, root);
  if (root != nullptr) root->sibling = nullptr;
}

void TimerHeap::Publish() {
  earliest_.store(root_ != nullptr ? root_->when : kNever,
                  std::memory_order_relaxed);
}

}  // namespace baton::internal
