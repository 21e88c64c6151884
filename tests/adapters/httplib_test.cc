#include "baton/adapters/httplib.h"

#include <string>
#include <vector>

#include "baton/fiber.h"
#include "gtest/gtest.h"
#include "tests/adapters/credentials.h"
#include "tests/support/runtime.h"

namespace baton {
namespace {

using Httplib = test::RuntimeTest;

// Listens in a fiber, from its construction until Stop or its end.
template <class Server>
struct Listening {
  explicit Listening(Server& server)
      : port(server.bind_to_any_port("127.0.0.1")),
        fiber(Spawn([&server] { return server.listen_after_bind(); })) {
    test::Await([&] { return server.is_running(); });
  }

  Socket Send(std::string_view requests) const {
    Socket socket = Socket::Connect(absl::StrCat("127.0.0.1:", port)).value();
    EXPECT_TRUE(socket.Write(requests).ok());
    return socket;
  }

  const int port;
  Fiber<bool> fiber;
};

std::string ReadToEnd(Socket socket) {
  std::string text;
  char buffer[256];
  while (const size_t size = socket.Read(buffer).value_or(0)) {
    text.append(buffer, size);
  }
  return text;
}

void Hello(const httplib::Request&, httplib::Response& response) {
  response.set_content("hello", "text/plain");
}

TEST_F(Httplib, ServesAndStopsAsHttplibDoes) {
  baton::HttplibServer server;  // was httplib::Server
  server.Get("/hello", Hello);
  server.Post("/echo", [](const auto& request, auto& response) {
    response.set_content(request.remote_addr + request.body, "text/plain");
  });
  server.Get("/chunks", [](const auto&, auto& response) {
    response.set_chunked_content_provider(
        "text/plain", [](size_t offset, httplib::DataSink& sink) {
          offset < 3 ? static_cast<void>(sink.write("c", 1)) : sink.done();
          return sink.is_writable() || offset == 3;
        });
  });
  Listening listening(server);
  httplib::Client client("127.0.0.1", listening.port);
  client.set_keep_alive(true);
  const std::string large(1 << 20, 'x');
  EXPECT_EQ(client.Get("/hello")->body, "hello");
  EXPECT_TRUE(client.Post("/echo", large, "application/octet-stream")->body ==
              "127.0.0.1" + large);
  EXPECT_EQ(client.Get("/chunks")->body, "ccc");
  EXPECT_EQ(client.Get("/missing")->status, 404);
  server.stop();
  EXPECT_TRUE(listening.fiber.Join());
  EXPECT_FALSE(server.is_running());
}

TEST_F(Httplib, IdleConnectionsHoldNoHandler) {
  HttplibServer server;
  server.Get("/hello", Hello).set_keep_alive_timeout(3600);
  server.set_serve_options({.max_concurrency = 1});
  Listening listening(server);
  std::vector<Socket> idle;
  for (char reply[256]; idle.size() < 100;) {
    idle.push_back(listening.Send("GET /hello HTTP/1.1\r\n\r\n"));
    EXPECT_GT(idle.back().Read(reply).value_or(0), 0U);
  }
  idle.clear();
  listening.fiber.Cancel();
  EXPECT_TRUE(listening.fiber.Join());
}

TEST_F(Httplib, KeepsItsLimitsAndAnswersPipelinedRequests) {
  HttplibServer server;
  server.Get("/hello", Hello).set_keep_alive_max_count(2);
  server.set_keep_alive_timeout(1).set_read_timeout(0, 200'000);
  const Listening listening(server);
  Socket quiet = listening.Send("");
  Socket stalled = listening.Send("GET /hello HTTP/1.1\r\nHost");
  const std::string get = "GET /hello HTTP/1.1\r\n\r\n";
  const std::string replies = ReadToEnd(listening.Send(get + get + get));
  const size_t second = replies.find("helloHTTP/1.1 200");
  ASSERT_NE(second, replies.npos) << replies;
  EXPECT_EQ(replies.rfind("HTTP/1.1"), second + 5);
  EXPECT_GT(replies.find("Connection: close"), second);
  EXPECT_TRUE(ReadToEnd(std::move(stalled)).starts_with("HTTP/1.1 400"));
  EXPECT_EQ(ReadToEnd(std::move(quiet)), "");
}

TEST_F(Httplib, SaysWhyItCannotListen) {
  HttplibServer server;
  server.set_serve_options({.max_connections = -1});
  EXPECT_FALSE(server.listen("127.0.0.1", 0));
  EXPECT_TRUE(absl::IsInvalidArgument(server.listen_error()));
}

TEST_F(Httplib, ServesTls) {
  const test::Credentials credentials;
  HttplibSslServer server(credentials.certificate.get(), credentials.key.get());
  server.Get("/", [](const auto& request, auto& response) {
    response.set_content(SSL_get_version(request.ssl), "text/plain");
  });
  const Listening listening(server);
  httplib::SSLClient client("127.0.0.1", listening.port);
  X509_STORE_add_cert(SSL_CTX_get_cert_store(client.ssl_context()),
                      credentials.certificate.get());
  client.set_keep_alive(true);
  for (int i = 0; i < 8; ++i) {
    const httplib::Result result = client.Get("/");
    ASSERT_TRUE(result) << result.error();
    EXPECT_EQ(result->body, "TLSv1.3");
  }
}

}  // namespace
}  // namespace baton
