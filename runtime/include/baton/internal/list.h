#ifndef BATON_INTERNAL_LIST_H_
#define BATON_INTERNAL_LIST_H_

namespace baton::internal {

template <class T>
struct Links {
  bool linked() const { return next != nullptr; }

  T* prev = nullptr;
  T* next = nullptr;
};

// An intrusive, circular list with a one-word head. It never allocates.
template <class T, Links<T> T::*kLinks = &T::links>
class List {
 public:
  bool empty() const { return head_ == nullptr; }

  // Null when there is none.
  T* front() const { return head_; }
  T* back() const { return empty() ? nullptr : (head_->*kLinks).prev; }
  T* After(T* item) const {
    T* next = (item->*kLinks).next;
    return next == head_ ? nullptr : next;
  }

  void PushBack(T* item) {
    T* next = empty() ? item : head_;
    T* prev = empty() ? item : back();
    item->*kLinks = {prev, next};
    (prev->*kLinks).next = item;
    (next->*kLinks).prev = item;
    head_ = next;
  }

  void PushFront(T* item) {
    PushBack(item);
    head_ = item;
  }

  // Returns `item`, which may be null.
  T* Remove(T* item) {
    if (item == nullptr) return nullptr;
    const auto [prev, next] = item->*kLinks;
    (prev->*kLinks).next = next;
    (next->*kLinks).prev = prev;
    if (head_ == item) head_ = next == item ? nullptr : next;
    item->*kLinks = {};
    return item;
  }

  T* PopFront() { return Remove(front()); }
  T* PopBack() { return Remove(back()); }

 private:
  T* head_ = nullptr;
};

}  // namespace baton::internal

#endif  // BATON_INTERNAL_LIST_H_
