// What baton knows of one file descriptor: who waits for it, and whether a
// system call is worth making.
//
// Lifetime. There is one record for each descriptor number, and it is never
// freed. Each opening and each closing starts a new *generation*, which handles
// and epoll events carry, so a stale one finds valid memory and is ignored. RCU
// would let records be freed, but every thread would have to register, the
// poller's signal handler included, and a close would have to wait or allocate.
// A system call runs under a Use, which keeps the number from being closed and
// reused; a wait does not.
//
// Readiness. A descriptor joins one slot's epoll set, edge-triggered, and each
// direction counts its edges. A caller notes the count, makes its system call,
// and on EAGAIN waits for the count to move, so no edge can fall in between. A
// short read from TCP empties the socket as surely as EAGAIN does. So the
// reader leaves the count it noted as the *drained* mark, and until the count
// moves on nobody needs to ask the kernel: a request costs one read and one
// write.
//
// An edge may be stale: collected by one thread just before another read the
// data. That costs Read one EAGAIN, but Select and Serve promise readiness. So
// polls take numbered tickets, and those two note the latest when they begin to
// wait. An edge from a later poll is fresh; any other is checked first.

#ifndef BATON_RUNTIME_IO_DESCRIPTOR_H_
#define BATON_RUNTIME_IO_DESCRIPTOR_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "baton/internal/lock.h"
#include "baton/internal/wait.h"
#include "baton/socket.h"
#include "kernel_shim/socket.h"
#include "runtime/io/epoll_poller.h"

namespace baton::internal {

enum Direction : uint8_t { kIn, kOut };

// Waits for a descriptor without a thread.
class FdWatcher {
 public:
  // Called once for each Watch, with no lock held, as scheduler code.
  virtual void OnReadable() = 0;

 protected:
  ~FdWatcher() = default;
};

class alignas(64) Descriptor {
 public:
  // Keeps a handle's descriptor open while it lives, if it was.
  class Use {
   public:
    explicit Use(FdHandle handle);
    ~Use();
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

    explicit operator bool() const { return descriptor_ != nullptr; }
    Descriptor* operator->() const { return descriptor_; }

   private:
    Descriptor* descriptor_ = nullptr;
  };

  // Takes over `fd`, unless it fails.
  static absl::StatusOr<FdHandle> Open(int fd, kernel::FdKind kind);

  // False in a forked child, where handles are good only for closing.
  static bool Available();

  // These take any handle: empty, stale or live.
  static int NumberOf(FdHandle handle);  // -1 unless it is live.
  static void Close(FdHandle handle);
  // Ready while the kernel says so, or the handle is stale.
  static Operation WhenReady(FdHandle handle, Direction direction);
  // Why a Use failed.
  static absl::Status ClosedError();

  // Waits until `direction` has had an edge since `seen`, or the handle, which
  // must not be empty, is stale. Returns what Wait does.
  static int AwaitEdge(FdHandle handle, Direction direction, uint32_t seen,
                       const WaitOptions& options);

  // Arranges for `watcher` to be called when the descriptor becomes readable or
  // is closed. Returns false, and does not, if that is so already. The handle
  // must not be empty.
  static bool Watch(FdHandle handle, FdWatcher* watcher);
  // Returns false if it is too late: the watcher is being called, or will be
  // by the next poll.
  static bool Unwatch(FdHandle handle);

  // For the poller: delivers the events that the poll with `ticket` collected.
  static void Dispatch(uint64_t token, uint32_t events, Ticket ticket);
  // For the poller: moves each descriptor to its set among `sets`.
  static void Spread(int sets);
  // For the poller, once it is lost.
  static void CloseAll();

  // The rest need a Use.
  int fd() const { return fd_.load(std::memory_order_relaxed); }
  kernel::FdKind kind() const { return kind_; }

  // Acquire, with the release in Dispatch: see `at_boundary_`.
  uint32_t edges(Direction direction) const {
    return sides_[direction].edges.load(std::memory_order_acquire);
  }

  // Whether there was nothing to read at some time after edge `seen`.
  bool DrainedAt(uint32_t seen) const {
    return drained_.load(std::memory_order_relaxed) == seen;
  }

  // Returns what kernel::Read does. `seen` is edges(kIn), noted before.
  ssize_t Read(std::span<char> buffer, uint32_t seen);

  // Whether a Read has returned the end of the stream.
  bool ended() const { return ended_.load(std::memory_order_relaxed); }

 private:
  struct Side {
    WaitQueue waiters;
    std::atomic<uint32_t> edges{0};  // Written under the lock.
  };

  // `state_` is a generation, odd while open, above a count of users. Being
  // open counts as one, and whoever takes the count to zero closes the number.
  static constexpr int kUserBits = 22;  // Linux has at most 2^22 threads.
  static constexpr uint64_t kOneGeneration = uint64_t{1} << kUserBits;

  template <Direction kDirection>
  static bool AttemptReady(const Operation& operation, WakeList& wake);

  uint64_t generation() const {
    return state_.load(std::memory_order_relaxed) >> kUserBits;
  }
  void Release();
  int set() const { return set_.load(std::memory_order_relaxed); }
  void MoveToSet(int set);

  Lock lock_;
  std::atomic<int> fd_{-1};         // Never changes once set.
  std::atomic<uint64_t> state_{0};  // The generation changes under the lock.
  std::array<Side, 2> sides_;
  FdWatcher* watcher_ = nullptr;  // Under the lock.
  uint64_t last_ticket_ = 0;  // Under the lock. Later polls' edges are fresh.
  std::atomic<int> set_{0};   // Written under the lock.
  std::atomic<uint32_t> drained_{0};
  bool in_set_ = false;  // Under the lock.
  // A short read no longer proves anything. Set before the edge is counted.
  std::atomic<bool> at_boundary_{false};
  std::atomic<bool> ended_{false};
  kernel::FdKind kind_ = kernel::FdKind::kNotSocket;
};

struct SocketAccess {
  static FdHandle Handle(const Socket& socket) { return socket.handle_; }
  static Socket Make(FdHandle handle) {
    Socket socket;
    socket.handle_ = handle;
    return socket;
  }
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_IO_DESCRIPTOR_H_
