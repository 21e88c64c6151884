// The example server's protocol, apart from how bytes arrive, so that the
// benchmark can run the same code under every model of concurrency.
//
//   GET /job?cpu_us=N&block_us=M
//
// runs that job (see job.h), and answers 200.

#ifndef BATON_TOOLS_SERVE_JOB_SESSION_H_
#define BATON_TOOLS_SERVE_JOB_SESSION_H_

#include <http_parser.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace baton::serve {

inline constexpr size_t kMaxRequestBytes = 16 << 10;  // Head and body.

// The answer to an HTTP/1.1 request that keeps its connection.
inline constexpr std::string_view kJobDone =
    "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 3\r\n\r\n"
    "ok\n";
// The same if the server is shedding load.
inline constexpr std::string_view kJobRefused =
    "HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/plain\r\n"
    "Content-Length: 11\r\n\r\noverloaded\n";

// One HTTP connection.
class JobSession {
 public:
  // Sends all of a response, or returns false.
  using Send = absl::FunctionRef<bool(std::string_view)>;

  enum class Next {
    kRead,    // Wait for more input.
    kClose,   // The client is done, or gone.
    kRefuse,  // An error went out, and the client may still be sending.
  };

  JobSession();
  JobSession(const JobSession&) = delete;
  JobSession& operator=(const JobSession&) = delete;

  // Takes the next bytes, however they are split, and runs and answers each
  // request that they complete. If `overloaded`, it answers 503 in place of
  // running a job.
  Next Consume(std::string_view input, Send send, bool overloaded = false);

 private:
  enum class Part : uint8_t { kTarget, kHeaders, kBody, kComplete };

  static const http_parser_settings& Callbacks();

  Next Answer(Send send, bool overloaded);
  Next RefuseOversized(Send send) const;
  Next Refuse(http_status status, std::string_view why, Send send) const;
  std::string Response(http_status status, std::string_view text,
                       bool keep_alive) const;

  http_parser parser_;
  std::string target_;
  size_t request_bytes_ = 0;
  Part part_ = Part::kTarget;
};

}  // namespace baton::serve

#endif  // BATON_TOOLS_SERVE_JOB_SESSION_H_
