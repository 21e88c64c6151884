// A connection is always in one of three places: idle, watched by the poller;
// queued, readable but over the limit on concurrency; or running. The poller
// cannot allocate, so whoever makes a connection idle also prepares the task
// for its next run, and the poller only launches it. Prepared tasks are members
// of one group, which is therefore idle only when no connection is left.

#include "baton/serve.h"

#include <chrono>
#include <climits>
#include <exception>
#include <memory>
#include <string>
#include <utility>

#include "baton/cancel.h"
#include "baton/fiber.h"
#include "baton/internal/list.h"
#include "runtime/io/descriptor.h"
#include "runtime/task/task.h"

namespace baton {
namespace internal {
namespace {

class Server;

struct Connection final : FdWatcher {
  Connection(Server* owner, Socket accepted)
      : server(owner), socket(std::move(accepted)) {}

  void OnReadable() override;
  FdHandle handle() const { return SocketAccess::Handle(socket); }

  Server* const server;
  Links<Connection> links;  // In the idle list or the queue.
  Task* task = nullptr;     // Its next run.
  Deadline idle_until;
  Socket socket;
  Handler handler;
};

class Server {
 public:
  explicit Server(const ServeOptions& options)
      : max_connections_(LimitOf(options.max_connections)),
        max_running_(LimitOf(options.max_concurrency)),
        idle_timeout_(options.idle_timeout == absl::ZeroDuration()
                          ? absl::InfiniteDuration()
                          : options.idle_timeout),
        grace_(options.grace) {}

  // Stops, as Serve describes.
  ~Server();

  // Returns why it cannot go on.
  absl::Status AcceptAll(Socket listener,
                         absl::AnyInvocable<Handler()>& per_connection);

  void OnReadable(Connection* connection);

 private:
  static int LimitOf(int option) { return option == 0 ? INT_MAX : option; }

  void Admit(Socket socket, absl::AnyInvocable<Handler()>& per_connection);
  void Run(Connection* connection);
  void Prepare(Connection* connection);
  void Settle(Connection* connection, bool was_running);
  void Destroy(Connection* connection);
  Deadline CloseIdle(Deadline up_to);
  Operation HasRoom();

  // Under the lock: the task of the next queued connection that may run.
  Task* TakeRunnable() {
    if (running_ == max_running_ || queued_.empty()) return nullptr;
    ++running_;
    return queued_.PopFront()->task;
  }

  Deadline IdleDeadline() const {
    return idle_timeout_ == absl::InfiniteDuration() ? Deadline()
                                                     : Deadline(idle_timeout_);
  }

  const int max_connections_;
  const int max_running_;
  const absl::Duration idle_timeout_;
  const absl::Duration grace_;
  // A root: handlers are not cancelled with Serve, but after the grace.
  Group* const group_ = NewGroup(nullptr, Deadline());

  Lock lock_;  // Guards the rest. Taken before a descriptor's.
  bool stopping_ = false;
  int connections_ = 0;
  int running_ = 0;
  List<Connection> idle_;  // Longest idle first.
  List<Connection> queued_;
  WaitQueue room_;
};

void Connection::OnReadable() { server->OnReadable(this); }

// Scheduler code.
void Server::OnReadable(Connection* connection) {
  Task* task = nullptr;
  {
    const Locked locked(lock_);
    if (connection->links.linked()) idle_.Remove(connection);
    queued_.PushBack(connection);
    task = TakeRunnable();
  }
  if (task != nullptr) Launch(task);
}

void Server::Prepare(Connection* connection) {
  connection->task = MakeTask([this, connection] { Run(connection); });
  AttachMember(group_, connection->task, nullptr);
}

// Whether the socket may have more to read.
bool IsLive(const Connection& connection) {
  const Descriptor::Use use(connection.handle());
  return use && !use->ended();
}

void Server::Run(Connection* connection) {
  connection->task = nullptr;
  try {
    if (connection->handler(connection->socket) && IsLive(*connection)) {
      Prepare(connection);
    }
  } catch (...) {
    ReportLost(std::current_exception(), "a connection's handler");
  }
  Settle(connection, /*was_running=*/true);
}

// Makes the connection idle or queues it, or destroys it if it has no next run.
void Server::Settle(Connection* connection, bool was_running) {
  // Destruction is part of the run: it may block.
  if (connection->task == nullptr) Destroy(std::exchange(connection, nullptr));
  Task* task = nullptr;
  {
    const Locked locked(lock_);
    if (was_running) --running_;
    if (connection != nullptr && !stopping_) {
      connection->idle_until = IdleDeadline();
      const bool idle = Descriptor::Watch(connection->handle(), connection);
      (idle ? idle_ : queued_).PushBack(std::exchange(connection, nullptr));
    }
    task = TakeRunnable();
  }
  if (task != nullptr) Launch(task);
  if (connection != nullptr) Destroy(connection);
}

void Server::Destroy(Connection* connection) {
  if (connection->task != nullptr) Discard(connection->task);
  delete connection;
  Locked locked(lock_);
  --connections_;
  room_.Claim(locked);
}

void Server::Admit(Socket socket,
                   absl::AnyInvocable<Handler()>& per_connection) {
  std::unique_ptr<Connection> connection;
  try {
    connection = std::make_unique<Connection>(this, std::move(socket));
    connection->handler = per_connection();
    if (connection->handler == nullptr) return;
    Prepare(connection.get());
  } catch (...) {
    ReportLost(std::current_exception(), "Serve's per_connection");
    return;
  }
  {
    const Locked locked(lock_);
    ++connections_;
  }
  Settle(connection.release(), /*was_running=*/false);
}

// Closes the connections whose idle time ends by `up_to`. Returns the earliest
// time at which another's can.
Deadline Server::CloseIdle(Deadline up_to) {
  for (;;) {
    Connection* oldest = nullptr;
    {
      const Locked locked(lock_);
      oldest = idle_.front();
      if (oldest == nullptr) {
        return connections_ == 0 ? Deadline() : IdleDeadline();
      }
      if (oldest->idle_until > up_to) return oldest->idle_until;
      idle_.Remove(oldest);
      // Data came just in time, and OnReadable is about to queue it.
      if (!Descriptor::Unwatch(oldest->handle())) continue;
    }
    Destroy(oldest);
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
  while (!Cancelled()) {
    const Deadline next = CloseIdle(std::chrono::steady_clock::now());
    if (Wait(HasRoom(), {.reason = WaitReason::kServe, .deadline = next}) < 0) {
      continue;
    }
    absl::StatusOr<Socket> socket = listener.Accept(next);
    if (socket.ok()) {
      Admit(*std::move(socket), per_connection);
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
  {
    const Locked locked(lock_);
    stopping_ = true;
  }
  CloseIdle(Deadline());
  WaitOptions wait{.reason = WaitReason::kServe,
                   .deadline = end_of_grace,
                   .cancellable = false};
  if (Wait(GroupIdle(group_), wait) < 0) {
    Cancel(group_);
    wait.deadline = Deadline();
    Wait(GroupIdle(group_), wait);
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
