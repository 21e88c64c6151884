// A cpp-httplib server whose task queue becomes an Executor. Its handlers do
// not change.

#include <httplib.h>
#include <sys/socket.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>
#include <utility>
#include <vector>

#include "baton/executor.h"
#include "migration.h"

namespace {

class BatonQueue : public httplib::TaskQueue {
 public:
  void enqueue(std::function<void()> task) override {
    executor_.Schedule(std::move(task)).IgnoreError();
  }
  void shutdown() override { executor_.Drain().IgnoreError(); }

 private:
  baton::Executor executor_;
};

void UseBaton(httplib::Server& server) {
  server.new_task_queue = [] { return new BatonQueue; };
}

void AddHandlers(httplib::Server& server) {
  server.Get("/hello", [](const httplib::Request&, httplib::Response& reply) {
    reply.set_content("hello", "text/plain");
  });
  server.Get("/query", [](const httplib::Request&, httplib::Response& reply) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));  // A database.
    reply.set_content("hello", "text/plain");
  });
}

struct Traffic {
  const char* path;
  int clients;
  int requests_each;
};

double TimeClients(int port, const Traffic& traffic) {
  std::atomic<int> answered = 0;
  const auto start = migration::Clock::now();
  std::vector<std::jthread> clients(traffic.clients);
  for (std::jthread& thread : clients) {
    thread = std::jthread([&] {
      httplib::Client client("127.0.0.1", port);
      client.set_keep_alive(true);
      client.set_tcp_nodelay(true);
      client.set_read_timeout(30);
      for (int i = 0; i < traffic.requests_each; ++i) {
        const httplib::Result result = client.Get(traffic.path);
        if (result && result->body == "hello") ++answered;
      }
    });
  }
  clients.clear();
  return answered == traffic.clients * traffic.requests_each
             ? migration::MillisSince(start)
             : -1;
}

// `threads` is the size of the library's own pool, or 0 for baton.
double TimeServer(int threads, const Traffic& traffic) {
  httplib::Server server;
  AddHandlers(server);
  server.new_task_queue = [threads] {
    return new httplib::ThreadPool(threads);
  };
  if (threads == 0) UseBaton(server);
  server.set_tcp_nodelay(true);
  server.set_keep_alive_max_count(traffic.requests_each);
  int listener = -1;
  server.set_socket_options([&](int fd) { listener = fd; });
  const int port = server.bind_to_any_port("127.0.0.1");
  // The library's backlog of 5 would drop connections that come in a burst.
  if (port < 0 || listen(listener, SOMAXCONN) != 0) return -1;

  const std::jthread accepting([&] { server.listen_after_bind(); });
  const bool up = TimeClients(port, {"/hello", 1, 1}) >= 0;
  const double millis = up ? TimeClients(port, traffic) : -1;
  server.stop();
  return millis;
}

}  // namespace

int main(int argc, char** argv) {
  migration::Comparison comparison(argc, argv,
                                   {"8 threads", "64 threads", "Executor"});
  const auto add = [&](const char* name, Traffic traffic) {
    traffic.requests_each = comparison.Scaled(traffic.requests_each);
    comparison.Add(name, {[=] { return TimeServer(8, traffic); },
                          [=] { return TimeServer(64, traffic); },
                          [=] { return TimeServer(0, traffic); }});
  };
  add("4 clients, 300 trivial requests each", {"/hello", 4, 300});
  add("48 clients, 10 that block for 2 ms each", {"/query", 48, 10});
  return comparison.ExitStatus();
}
