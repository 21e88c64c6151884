// A connection is idle, watched by the poller; or its next run is a member of
// the server's group, which holds the runs that are over the limit on
// concurrency. The poller cannot allocate, so whoever makes a connection idle
// also prepares the task for its next run, and the poller only starts it.
//
// A request writes to its connection and to its slot's shard of the group, and
// not to the server. So the server has no list of idle connections. It looks at
// each connection at the earliest time at which that could have timed out.
//
// Lock order: the server, a connection, a descriptor.

#include "baton/serve.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <climits>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "baton/cancel.h"
#include "baton/fiber.h"
#include "runtime/io/accept_backlog.h"
#include "runtime/io/descriptor.h"
#include "runtime/task/group.h"
#include "runtime/task/task.h"

namespace baton {
namespace internal {
namespace {

struct Connection;

// Connections, by when to check them for the idle timeout.
using Checks = std::multimap<Deadline, Connection*>;

struct alignas(64) Connection final : FdWatcher {
  Connection(Group* runs, Socket accepted)
      : group(runs), socket(std::move(accepted)) {}
  ~Connection() {
    if (task != nullptr) Discard(task);
  }

  // Scheduler code.
  void OnReadable() override {
    {
      const Locked locked(lock);
      idle_until.reset();
    }
    StartMember(group, std::exchange(task, nullptr));
  }

  FdHandle handle() const { return SocketAccess::Handle(socket); }

  Group* const group;
  Checks::iterator check;  // Under the server's lock. May be end().
  Task* task = nullptr;    // Its next run.
  Lock lock;
  // Under `lock`. Set while it is idle, when no handler can move the socket.
  std::optional<Deadline> idle_until;
  Socket socket;
  Handler handler;
};

class Server {
 public:
  explicit Server(const ServeOptions& options)
      : idle_timeout_(
            options.idle_timeout == absl::ZeroDuration()
                ? absl::InfiniteDuration()
                : std::max(options.idle_timeout, absl::Nanoseconds(1))),
        grace_(options.grace),
        name_(options.name, 0, kNameLimit),
        group_(NewGroup(
            nullptr, {.priority = Resolve(options.priority, CurrentPriority()),
                      .name = name_.empty() ? nullptr : name_.c_str(),
                      .max_running = static_cast<uint32_t>(
                          LimitOf(options.max_concurrency))})),
        max_connections_(LimitOf(options.max_connections)) {}

  // Stops, as Serve describes.
  ~Server();

  // Returns why it cannot go on.
  absl::Status AcceptAll(Socket listener,
                         absl::AnyInvocable<Handler()>& per_connection);

 private:
  static int LimitOf(int option) { return option == 0 ? INT_MAX : option; }

  void Admit(Socket socket, absl::AnyInvocable<Handler()>& per_connection);
  void Run(Connection* connection);
  void Prepare(Connection* connection);
  void Settle(Connection* connection);
  void Destroy(Connection* connection);
  Deadline CloseIdle(Deadline up_to);
  Operation HasRoom();

  int Room() {
    const Locked locked(lock_);
    return max_connections_ - connections_;
  }

  Deadline IdleDeadline() const {
    return idle_timeout_ == absl::InfiniteDuration() ? Deadline()
                                                     : Deadline(idle_timeout_);
  }

  const absl::Duration idle_timeout_;
  const absl::Duration grace_;
  const std::string name_;
  // A root: handlers are not cancelled with Serve, but after the grace.
  Group* const group_;
  // Set before the last CloseIdle takes each connection's lock, and read under
  // that.
  std::atomic<bool> stopping_{false};

  // Guards the rest, which requests do not read. Scheduler code never takes it.
  alignas(64) Lock lock_;
  Checks checks_;
  int connections_ = 0;
  int max_connections_;
  WaitQueue room_;
};

void Server::Prepare(Connection* connection) {
  ShardIfContended(group_);
  connection->task = MakeTask([this, connection] { Run(connection); });
}

// Whether the socket may have more to read.
bool IsLive(const Connection& connection) {
  const Descriptor::Use use(connection.handle());
  return use && !use->ended();
}

void Server::Run(Connection* connection) {
  try {
    if (connection->handler(connection->socket) && IsLive(*connection)) {
      Prepare(connection);
    }
  } catch (...) {
    ReportLost(std::current_exception(), "a connection's handler");
  }
  Settle(connection);
}

// Makes the connection idle, starts its next run, or destroys it.
void Server::Settle(Connection* connection) {
  bool goes_on = false;
  if (connection->task != nullptr) {
    const Locked locked(connection->lock);
    goes_on = !stopping_.load(std::memory_order_relaxed);
    if (goes_on && Descriptor::Watch(connection->handle(), connection)) {
      connection->idle_until = IdleDeadline();
      return;
    }
  }
  if (!goes_on) return Destroy(connection);
  connection->OnReadable();
}

void Server::Destroy(Connection* connection) {
  {
    const Locked locked(lock_);
    if (connection->check != checks_.end()) checks_.erase(connection->check);
  }
  delete connection;
  Locked locked(lock_);
  if (--connections_ < max_connections_) room_.Claim(locked);
}

void Server::Admit(Socket socket,
                   absl::AnyInvocable<Handler()>& per_connection) {
  std::unique_ptr<Connection> connection;
  try {
    connection = std::make_unique<Connection>(group_, std::move(socket));
    connection->handler = per_connection();
    if (connection->handler == nullptr) return;
    Prepare(connection.get());
    const Locked locked(lock_);
    connection->check =
        checks_.emplace_hint(checks_.end(), IdleDeadline(), connection.get());
    ++connections_;
  } catch (...) {
    ReportLost(std::current_exception(), "Serve's per_connection");
    return;
  }
  Settle(connection.release());
}

// Closes the connections whose idle time ends by `up_to`. Returns the earliest
// time at which another's can.
Deadline Server::CloseIdle(Deadline up_to) {
  for (;;) {
    Connection* connection = nullptr;
    {
      const Locked locked(lock_);
      if (checks_.empty()) return Deadline();
      if (checks_.begin()->first > up_to) return checks_.begin()->first;
      Checks::node_type check = checks_.extract(checks_.begin());
      connection = check.mapped();
      connection->check = checks_.end();
      const Locked idle(connection->lock);
      const std::optional<Deadline> until = connection->idle_until;
      const bool due = until.has_value() && *until <= up_to;
      // Unwatch fails if data came just in time.
      if (!due || !Descriptor::Unwatch(connection->handle())) {
        if (stopping_.load(std::memory_order_relaxed)) continue;
        check.key() = due ? IdleDeadline() : until.value_or(IdleDeadline());
        connection->check = checks_.insert(std::move(check));
        continue;
      }
    }
    Destroy(connection);
  }
}

Operation Server::HasRoom() {
  return {.lock = &lock_,
          .queue = &room_,
          .attempt =
              [](const Operation& operation, WakeList&) {
                const auto* self = static_cast<Server*>(operation.source);
                return self->connections_ < self->max_connections_;
              },
          .source = this};
}

absl::Status Server::AcceptAll(Socket listener,
                               absl::AnyInvocable<Handler()>& per_connection) {
  // Now and then we look for a backlog, and take twice as much of it each time
  // that there was enough.
  constexpr int kLargestBurst = 16 * kAcceptsPerSlot;
  int burst = 0;
  uint64_t accepted = 0;
  while (!Cancelled()) {
    const Deadline next = CloseIdle(std::chrono::steady_clock::now());
    if (Wait(HasRoom(), {.reason = WaitReason::kServe, .deadline = next}) < 0) {
      continue;
    }
    if (burst != 0) {
      std::vector<Socket> sockets =
          AcceptBacklog(listener, std::min(burst, Room()));
      for (Socket& socket : sockets) Admit(std::move(socket), per_connection);
      burst =
          std::ssize(sockets) < burst ? 0 : std::min(2 * burst, kLargestBurst);
      continue;
    }
    absl::StatusOr<Socket> socket = listener.Accept(next);
    if (socket.ok()) {
      Admit(*std::move(socket), per_connection);
      if (++accepted % kAcceptsPerSlot == 0) burst = kAcceptsPerSlot;
    } else if (absl::IsResourceExhausted(socket.status())) {
      baton::SleepFor(
          absl::Milliseconds(10));  // The epoll set had no room for it.
    } else if (!absl::IsDeadlineExceeded(socket.status()) && !Cancelled()) {
      return socket.status();
    }
  }
  return CancelStatus();
}

Server::~Server() {
  const Deadline end_of_grace = grace_;
  stopping_.store(true, std::memory_order_relaxed);
  CloseIdle(Deadline());
  {
    const Locked locked(lock_);
    max_connections_ = 1;  // So HasRoom means that none is left.
  }
  const auto await_handlers = [&](Deadline deadline) {
    const WaitOptions wait = {WaitReason::kServe, deadline,
                              /*cancellable=*/false};
    return Wait(HasRoom(), wait) >= 0 && WaitForGroup(group_, wait) >= 0;
  };
  if (!await_handlers(end_of_grace)) {
    Cancel(group_);
    await_handlers(Deadline());
  }
  ReleaseGroup(group_);
}

absl::Status CheckServeOptions(const ServeOptions& options) {
  const std::pair<bool, const char*> faults[] = {
      {options.max_connections < 0, "max_connections"},
      {options.max_concurrency < 0, "max_concurrency"},
      {options.idle_timeout < absl::ZeroDuration(), "idle_timeout"},
      {options.grace < absl::ZeroDuration(), "grace"}};
  for (const auto& [negative, name] : faults) {
    if (!negative) continue;
    return absl::InvalidArgumentError(std::string("ServeOptions::") + name +
                                      " must not be negative");
  }
  if (!IsPriority(options.priority)) {
    return absl::InvalidArgumentError(
        "ServeOptions::priority is not one of Priority's values");
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace internal

absl::Status Serve(Socket listener,
                   absl::AnyInvocable<Handler()> per_connection,
                   ServeOptions options) {
  if (absl::Status status = internal::CheckServeOptions(options);
      !status.ok()) {
    return status;
  }
  if (per_connection == nullptr) {
    return absl::InvalidArgumentError("Serve's per_connection is null");
  }
  internal::Server server(options);
  // The listener is closed by the end of this statement, before the grace.
  return server.AcceptAll(std::move(listener), per_connection);
}

}  // namespace baton
