// Just enough HTTP/1.1, apart from how bytes arrive.

#ifndef BATON_DOCS_EXAMPLES_SERVICE_HTTP_H_
#define BATON_DOCS_EXAMPLES_SERVICE_HTTP_H_

#include <http_parser.h>

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace service {

inline constexpr size_t kMaxRequestBytes = 1 << 20;  // Head and body.

struct Request {
  std::string method;
  std::string path;
  std::string body;
  bool accepts_zstd = false;
};

struct Response {
  int status = 200;
  std::string body = {};
};

using Route = std::function<Response(const Request&)>;

// One connection. It compresses large replies for clients that accept zstd.
class Session {
 public:
  explicit Session(Route route);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // Takes the next bytes, and answers each request that they complete. Returns
  // whether to keep the connection.
  bool Consume(std::string_view input,
               absl::FunctionRef<bool(std::string_view)> send);

  bool in_request() const { return request_bytes_ > 0; }

 private:
  static const http_parser_settings& Callbacks();
  void EndHeader();

  const Route route_;
  http_parser parser_;
  Request request_;
  size_t request_bytes_ = 0;
  std::string field_;
  std::string value_;
  bool in_value_ = false;
};

}  // namespace service

#endif  // BATON_DOCS_EXAMPLES_SERVICE_HTTP_H_
