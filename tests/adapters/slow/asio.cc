#include "baton/adapters/asio.h"

#include <array>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/write.hpp>
#include <cstdlib>
#include <memory>

#include "tests/adapters/slow/compare.h"
#include "tools/serve/job_session.h"

namespace baton::bench {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;

struct AsioConnection {
  tcp::socket socket;
  serve::JobSession session = {};
  std::array<char, 4096> buffer = {};
};

void ReadNext(std::unique_ptr<AsioConnection> connection) {
  AsioConnection& self = *connection;
  self.socket.async_read_some(
      asio::buffer(self.buffer),
      [&self, owner = std::move(connection)](boost::system::error_code error,
                                             size_t size) mutable {
        const auto send = [&](std::string_view reply) {
          return asio::write(self.socket, asio::buffer(reply), error) > 0;
        };
        if (!error && self.session.Consume({self.buffer.data(), size}, send) ==
                          serve::JobSession::Next::kRead) {
          ReadNext(std::move(owner));
        }
      });
}

template <class Pool>
int ServeOnAsio(Pool&& pool, int listener) {
  tcp::acceptor acceptor(pool.get_executor(), tcp::v4(), listener);
  for (;;) {
    ReadNext(
        std::unique_ptr<AsioConnection>(new AsioConnection{acceptor.accept()}));
  }
  return EXIT_FAILURE;
}

}  // namespace

Suite AsioSuite(const Settings& settings) {
  return Compare({.models = {{"baton AsioPool",
                              [](const Duties& duties) {
                                return ServeOnAsio(AsioPool(), duties.listener);
                              }},
                             {"thread_pool of 64",
                              [](const Duties& duties) {
                                return ServeOnAsio(asio::thread_pool(64),
                                                   duties.listener);
                              }}},
                  .protocol = Http()},
                 settings);
}

}  // namespace baton::bench
