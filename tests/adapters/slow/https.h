// HTTPS on OpenSSL alone: the client, and the leader/followers server that
// baton is compared with.

#ifndef BATON_TESTS_ADAPTERS_SLOW_HTTPS_H_
#define BATON_TESTS_ADAPTERS_SLOW_HTTPS_H_

#include <openssl/ssl.h>

#include <functional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "tools/bench/server/load.h"

namespace baton::bench {

// Sends `request(job)`, and expects status 200.
Protocol Https(SSL_CTX* context, std::string (*request)(const serve::Job&));

// Takes one connection's next bytes, and returns whether to keep it.
using Consumer = std::function<bool(
    std::string_view input, absl::FunctionRef<bool(std::string_view)> send)>;

// 64 threads that each wait in epoll for one event, and handle it.
[[noreturn]] void FollowHttps(int listener, SSL_CTX* context,
                              const std::function<Consumer()>& per_connection);

}  // namespace baton::bench

#endif  // BATON_TESTS_ADAPTERS_SLOW_HTTPS_H_
