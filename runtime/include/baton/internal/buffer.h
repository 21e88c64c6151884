#ifndef BATON_INTERNAL_BUFFER_H_
#define BATON_INTERNAL_BUFFER_H_

#include <cstddef>
#include <memory>
#include <utility>

namespace baton::internal {

// A first-in, first-out ring that allocates only in its constructor.
template <class T>
class Buffer {
 public:
  explicit Buffer(size_t capacity)
      : values_(capacity == 0 ? nullptr
                              : std::allocator<T>().allocate(capacity)),
        capacity_(capacity) {}
  ~Buffer() {
    while (!empty()) Pop();
    if (values_ != nullptr) std::allocator<T>().deallocate(values_, capacity_);
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  size_t size() const { return size_; }
  size_t capacity() const { return capacity_; }
  bool empty() const { return size_ == 0; }
  bool full() const { return size_ == capacity_; }
  T& front() { return values_[head_]; }

  void Push(T&& value) {
    std::construct_at(values_ + Wrap(head_ + size_), std::move(value));
    ++size_;
  }

  void Pop() {
    std::destroy_at(values_ + head_);
    // Starting over keeps a large buffer's unneeded pages untouched.
    head_ = --size_ == 0 ? 0 : Wrap(head_ + 1);
  }

 private:
  size_t Wrap(size_t index) const {
    return index < capacity_ ? index : index - capacity_;
  }

  T* const values_;
  const size_t capacity_;
  size_t head_ = 0;
  size_t size_ = 0;
};

}  // namespace baton::internal

#endif  // BATON_INTERNAL_BUFFER_H_
