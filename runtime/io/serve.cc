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
#include <new>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "baton/cancel.h"
#include "baton/fiber.h"
#include "kernel_shim/clock.h"
#include "kernel_shim/tcp.h"
#include "runtime/base/report.h"
#include "runtime/entry/lifecycle.h"
#include "runtime/entry/scheduler.h"
#include "runtime/io/accept_backlog.h"
#include "runtime/io/descriptor.h"
#include "runtime/io/lingering.h"
#include "runtime/task/group.h"
#include "runtime/task/inherited.h"
#include "runtime/task/service.h"
#include "runtime/task/task.h"

namespace baton {
namespace internal {
namespace {

constexpr absl::Duration kRetryPause = absl::Milliseconds(10);

struct Connection;

// Connections, by when to check them for the idle timeout.
using Checks = std::multimap<Deadline, Connection*>;

struct alignas(64) Connection final : FdWatcher {
  Connection(Service& of, Socket accepted)
      : service(of), socket(std::move(accepted)) {}
  ~Connection() {
    if (task != nullptr) Discard(task);
  }

  // Scheduler code.
  void OnReadable() override {
    {
      const Locked locked(lock);
      idle_until.reset();
    }
    if (service.meter.on()) task->queue_time = kernel::Now();
    StartMember(service.group, std::exchange(task, nullptr));
  }

  FdHandle handle() const { return SocketAccess::Handle(socket); }

  Service& service;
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
        service_({.kind = Service::Kind::kServe,
                  .name = options.name,
                  .priority = Resolve(options.priority, CurrentPriority()),
                  .queue_target = options.queue_target,
                  .max_running =
                      static_cast<uint32_t>(LimitOf(options.max_concurrency))}),
        max_connections_(LimitOf(options.max_connections)),
        lingerer_(grace_, group_->priority, [this] { Vacate(); }) {}

  // Stops, as Serve describes.
  ~Server();

  // Returns why it cannot go on.
  absl::Status AcceptAll(Socket listener,
                         absl::AnyInvocable<Handler()>& per_connection);

 private:
  struct NextRun {
    void operator()() const { server->Run(connection); }

    Server* server;
    Connection* connection;
  };

  static int LimitOf(int option) { return option == 0 ? INT_MAX : option; }

  // Waits for connections and admits some. Fails if the listener has.
  absl::Status AcceptSome(Socket& listener,
                          absl::AnyInvocable<Handler()>& per_connection);
  void Admit(Socket socket, absl::AnyInvocable<Handler()>& per_connection);
  void TimeWait(const Connection& connection);
  void Run(Connection* connection);
  void Prepare(Connection* connection);
  void Settle(Connection* connection);
  void Destroy(Connection* connection);
  void Vacate();
  Deadline CloseIdle(Deadline up_to);
  Operation HasRoom();

  // Needs the lock.
  int room() const {
    return max_connections_ - static_cast<int>(service_.connections.load(
                                  std::memory_order_relaxed));
  }
  int Room() {
    const Locked locked(lock_);
    return room();
  }

  Deadline IdleDeadline() const {
    return idle_timeout_ == absl::InfiniteDuration() ? Deadline()
                                                     : Deadline(idle_timeout_);
  }

  const absl::Duration idle_timeout_;
  const absl::Duration grace_;
  // Its group is a root: handlers are not cancelled with Serve, but after the
  // grace.
  Service service_;
  Group* const group_ = service_.group;
  // A copy, so that this server's runs are a kind of job of their own, and the
  // scheduler does not hold them back for another's long ones.
  const TaskOps run_ops_ = TaskLayout<NextRun>::kOps;
  bool stamped_ = false;  // The kernel notes when requests arrive.
  // Set before the last CloseIdle takes each connection's lock, and read under
  // that.
  std::atomic<bool> stopping_{false};

  // Guards the next three and the count of connections, which requests do not
  // read. Scheduler code never takes it.
  alignas(64) Lock lock_;
  Checks checks_;
  int max_connections_;
  WaitQueue room_;

  // The accepting thread's. Now and then it looks for a backlog, and takes
  // twice as much of it each time that there was enough.
  int burst_ = 0;
  uint64_t accepted_ = 0;
  bool reported_ = false;

  Lingerer lingerer_;  // A connection counts until this has closed it.
};

void Server::Prepare(Connection* connection) {
  ShardIfContended(group_);
  const NoInheritance afresh;
  connection->task = MakeTask(NextRun{this, connection});
  connection->task->kind = reinterpret_cast<uintptr_t>(&run_ops_);
}

// Whether the socket may have more to read.
bool IsLive(const Connection& connection) {
  const Descriptor::Use use(connection.handle());
  return use && !use->ended();
}

void Server::TimeWait(const Connection& connection) {
  Task* self = CurrentTask();
  int64_t waited = self->queue_time;  // Since the poller found it readable.
  if (const Descriptor::Use use(connection.handle()); use && stamped_) {
    waited = std::max(waited, kernel::UnreadAge(use->fd()));
  }
  self->queue_time = kernel::Now() - waited;
  service_.meter.NoteStart(self);
}

void Server::Run(Connection* connection) {
  // Also if the handler calls pthread_exit.
  const absl::Cleanup settle = [&] { Settle(connection); };
  if (service_.meter.on()) TimeWait(*connection);
  try {
    if (connection->handler(connection->socket) && IsLive(*connection)) {
      Prepare(connection);
    }
  } catch (...) {
    ReportLost(CaughtException(), "a connection's handler");
  }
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
  connection->handler = nullptr;
  Socket socket = std::move(connection->socket);
  // It has a next run unless its handler is what ended it.
  const bool surprised = connection->task != nullptr;
  delete connection;
  lingerer_.Close(std::move(socket), surprised);
}

void Server::Vacate() {
  Locked locked(lock_);
  service_.connections.fetch_sub(1, std::memory_order_relaxed);
  if (room() > 0) room_.Claim(locked);
}

void Server::Admit(Socket socket,
                   absl::AnyInvocable<Handler()>& per_connection) {
  // One that connected before Serve began has not inherited this.
  if (stamped_) kernel::StampArrivals(socket.fd());
  std::unique_ptr<Connection> connection;
  try {
    connection = std::make_unique<Connection>(service_, std::move(socket));
    connection->handler = per_connection();
    if (connection->handler == nullptr) return;
    Prepare(connection.get());
    const Locked locked(lock_);
    connection->check =
        checks_.emplace_hint(checks_.end(), IdleDeadline(), connection.get());
    service_.connections.fetch_add(1, std::memory_order_relaxed);
  } catch (...) {
    ReportLost(CaughtException(), "Serve's per_connection");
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
                return static_cast<Server*>(operation.source)->room() > 0;
              },
          .source = this};
}

absl::Status Server::AcceptSome(Socket& listener,
                                absl::AnyInvocable<Handler()>& per_connection) {
  constexpr int kLargestBurst = 16 * kAcceptsPerSlot;
  const Deadline next = CloseIdle(std::chrono::steady_clock::now());
  if (Wait(HasRoom(), {.reason = WaitReason::kServe, .deadline = next}) < 0) {
    return absl::OkStatus();
  }
  if (burst_ != 0) {
    std::vector<Socket> sockets =
        AcceptBacklog(listener, std::min(burst_, Room()));
    for (Socket& socket : sockets) Admit(std::move(socket), per_connection);
    burst_ =
        std::ssize(sockets) < burst_ ? 0 : std::min(2 * burst_, kLargestBurst);
    return absl::OkStatus();
  }
  absl::StatusOr<Socket> socket = listener.Accept(next);
  if (socket.ok()) {
    Admit(*std::move(socket), per_connection);
    if (++accepted_ % kAcceptsPerSlot == 0) burst_ = kAcceptsPerSlot;
  } else if (!absl::IsDeadlineExceeded(socket.status()) && !Cancelled()) {
    if (!kernel::IsListening(listener.fd())) return socket.status();
    // The error was one connection's, or the epoll set had no room for it.
    if (!std::exchange(reported_, true)) {
      Report("Serve goes on after a failed accept",
             socket.status().ToString().c_str());
    }
    baton::SleepFor(kRetryPause);
  }
  return absl::OkStatus();
}

absl::Status Server::AcceptAll(Socket listener,
                               absl::AnyInvocable<Handler()>& per_connection) {
  if (Asked(kQueueWait | (service_.meter.has_target() ? kOverloaded : 0) |
            (service_.name.empty() ? 0 : kMetrics))) {
    service_.meter.TurnOn();
    stamped_ = kernel::OutputOf(listener.fd()) != kernel::Output::kNotTcp;
    if (stamped_) kernel::StampArrivals(listener.fd());
  }
  // New connections must not wait behind work that their requests would pass.
  const Priority callers = CurrentPriority();
  const absl::Cleanup restore = [callers] { SetOwnPriority(callers); };
  SetOwnPriority(std::min(callers, group_->priority));
  while (!Cancelled()) {
    try {
      absl::Status status = AcceptSome(listener, per_connection);
      if (!status.ok()) return status;
    } catch (const std::bad_alloc&) {
      baton::SleepFor(kRetryPause);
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
    lingerer_.GiveUp();
    await_handlers(Deadline());
  }
}

absl::Status CheckServeOptions(const ServeOptions& options) {
  const std::pair<bool, const char*> faults[] = {
      {options.max_connections < 0, "max_connections"},
      {options.max_concurrency < 0, "max_concurrency"},
      {options.idle_timeout < absl::ZeroDuration(), "idle_timeout"},
      {options.grace < absl::ZeroDuration(), "grace"},
      {options.queue_target < absl::ZeroDuration(), "queue_target"}};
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
  if (!internal::Descriptor::Available()) {
    return internal::Descriptor::ClosedError();
  }
  // The poller can start a handler at any time, so Shutdown must wait for us.
  const internal::RuntimeUse use;
  internal::Server server(options);
  // The listener is closed by the end of this statement, before the grace.
  return server.AcceptAll(std::move(listener), per_connection);
}

}  // namespace baton
