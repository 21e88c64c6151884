// A Channel carries values, in order, from any number of senders to any number
// of receivers, be they fibers or plain threads. A full channel makes senders
// wait, so a slow consumer slows its producers.
//
//   baton::Channel<std::string> lines(64);
//   baton::Fiber<> reader = baton::Spawn([&] {
//     std::string line;
//     while (std::getline(in, line) && lines.Send(std::move(line)).ok()) {}
//     lines.Close();
//   });
//   for (std::string& line : lines) Parse(line);
//
// Whatever happens, a value is either accepted, and then received at most once,
// or left with its sender. Waiting senders and receivers are served in order of
// arrival. What was written before a Send is visible to the value's receiver.
//
// T may be move-only. It is moved under the channel's lock, so its move
// constructor, and the destructor of a moved-from T, must not throw, wait or
// use the channel.

#ifndef BATON_CHANNEL_H_
#define BATON_CHANNEL_H_

#include <cstddef>
#include <iterator>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/deadline.h"
#include "baton/internal/buffer.h"
#include "baton/internal/wait.h"

namespace baton {

// May be destroyed as soon as the last wait on it returns, even if the Send,
// Receive or Close that ended that wait has not. Values that are still buffered
// are destroyed with it.
template <class T>
class Channel {
  static_assert(!std::is_same_v<std::remove_cv_t<T>, absl::Status>,
                "Receive could not tell a sent error from its own: wrap the "
                "absl::Status in a struct");

 public:
  class Iterator;

  // Allocates room for `capacity` values now, or throws std::bad_alloc. With
  // zero, a Send waits for a Receive to meet it.
  explicit Channel(size_t capacity) : buffer_(capacity) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  // Waits until a receiver or the buffer takes `value`. FailedPrecondition if
  // the channel is closed first.
  //
  // Cancel-safety: on any error nothing was sent, and `value` has not been
  // moved from.
  absl::Status Send(T&& value, Deadline deadline = {}) {
    bool sent = false;
    const int result = Commit<&TrySend>(Sending(&value, &sent),
                                        internal::WaitReason::kSend, deadline);
    if (result < 0) return internal::WaitError(result);
    return sent ? absl::OkStatus()
                : absl::FailedPreconditionError("the channel is closed");
  }
  absl::Status Send(const T& value, Deadline deadline = {}) {
    return Send(T(value), deadline);
  }

  // Waits for the oldest value. OutOfRange once the channel is closed and
  // drained.
  //
  // Cancel-safety: on any error no value was taken.
  absl::StatusOr<T> Receive(Deadline deadline = {}) {
    std::optional<T> value;
    const int result = ReceiveInto(&value, deadline);
    if (result < 0) return internal::WaitError(result);
    if (!value.has_value()) {
      return absl::OutOfRangeError("the channel is closed and drained");
    }
    return std::move(*value);
  }

  // Fails all sends, waiting ones too. Buffered values can still be received.
  // Anybody may close, any number of times.
  void Close() {
    internal::Locked locked(lock_);
    closed_ = true;
    while (const internal::Operation* sender = senders_.Claim(locked)) {
      Report(*sender, false);
    }
    while (const internal::Operation* receiver = receivers_.Claim(locked)) {
      Destination(*receiver).reset();
    }
  }

  // How many values are buffered; those of waiting senders do not count. Others
  // may change it at once, so it suits a gauge and not a check before a Send.
  size_t size() const {
    const internal::Locked locked(lock_);
    return buffer_.size();
  }
  size_t capacity() const { return buffer_.capacity(); }

  // For Select: receives into `*out`, which becomes nullopt if the channel is
  // closed and drained. A value left in `*out` is destroyed under the channel's
  // lock: clear it first if its destructor might wait or use the channel.
  Case OnReceive(std::optional<T>* out) {
    return internal::CaseAccess::Make(Receiving(out));
  }

  // For Select: moves from `*value` and sets `*sent`; or, if the channel is
  // closed, clears `*sent` and leaves `*value` alone. `sent` may be null.
  Case OnSend(T* value, bool* sent) {
    return internal::CaseAccess::Make(Sending(value, sent));
  }

  // For range-for, which receives until the channel is closed and drained or
  // the fiber is cancelled: CancelStatus() tells which. Leaving the loop early
  // takes no further value.
  Iterator begin() { return Iterator(this); }
  std::default_sentinel_t end() { return {}; }

 private:
  internal::Operation Sending(T* value, bool* sent) {
    return {&lock_, &senders_, &TrySend, this, value, sent};
  }
  internal::Operation Receiving(std::optional<T>* out) {
    return {&lock_, &receivers_, &TryReceive, this, out};
  }

  static std::optional<T>& Destination(const internal::Operation& receiver) {
    return *static_cast<std::optional<T>*>(receiver.value);
  }
  static void Report(const internal::Operation& sender, bool sent) {
    if (sender.outcome != nullptr) *static_cast<bool*>(sender.outcome) = sent;
  }
  static T&& TakeFrom(const internal::Operation& sender) {
    Report(sender, true);
    return std::move(*static_cast<T*>(sender.value));
  }

  static bool TrySend(const internal::Operation& sender,
                      internal::WakeList& wake) noexcept {
    Channel& channel = *static_cast<Channel*>(sender.source);
    if (channel.closed_) {
      Report(sender, false);
    } else if (const auto* receiver = channel.receivers_.Claim(wake)) {
      Destination(*receiver).emplace(TakeFrom(sender));
    } else if (!channel.buffer_.full()) {
      channel.buffer_.Push(TakeFrom(sender));
    } else {
      return false;
    }
    return true;
  }

  static bool TryReceive(const internal::Operation& receiver,
                         internal::WakeList& wake) noexcept {
    Channel& channel = *static_cast<Channel*>(receiver.source);
    const internal::Operation* sender = channel.senders_.Claim(wake);
    if (!channel.buffer_.empty()) {
      Destination(receiver).emplace(std::move(channel.buffer_.front()));
      channel.buffer_.Pop();
      if (sender != nullptr) channel.buffer_.Push(TakeFrom(*sender));
    } else if (sender != nullptr) {
      Destination(receiver).emplace(TakeFrom(*sender));
    } else if (channel.closed_) {
      Destination(receiver).reset();
    } else {
      return false;
    }
    return true;
  }

  // internal::Wait, with the first attempt inline.
  template <auto kAttempt>
  int Commit(const internal::Operation& operation, internal::WaitReason reason,
             Deadline deadline) {
    if (internal::Interruption() == 0) {
      internal::Locked locked(lock_);
      if (kAttempt(operation, locked)) return 0;
    }
    return internal::Wait(operation, {reason, deadline});
  }

  int ReceiveInto(std::optional<T>* out, Deadline deadline) {
    return Commit<&TryReceive>(Receiving(out), internal::WaitReason::kReceive,
                               deadline);
  }

  mutable internal::Lock lock_;  // Guards all the rest.
  bool closed_ = false;
  internal::Buffer<T> buffer_;
  internal::WaitQueue senders_;    // Wait only while the buffer is full.
  internal::WaitQueue receivers_;  // Wait only while it is empty.
};

template <class T>
class Channel<T>::Iterator {
 public:
  using value_type = T;
  using difference_type = std::ptrdiff_t;

  // The value is the caller's to move from.
  T& operator*() const { return *value_; }

  Iterator& operator++() {
    value_.reset();
    channel_->ReceiveInto(&value_, {});
    return *this;
  }
  void operator++(int) { ++*this; }

  bool operator==(std::default_sentinel_t) const { return !value_.has_value(); }

 private:
  friend class Channel;
  explicit Iterator(Channel* channel) : channel_(channel) { ++*this; }

  Channel* channel_;
  mutable std::optional<T> value_;
};

}  // namespace baton

#endif  // BATON_CHANNEL_H_
