#include "tools/serve/job_session.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "tools/serve/job.h"

namespace baton::serve {
namespace {

// A proxy sends "http://host/path" in place of "/path".
std::string_view WithoutOrigin(std::string_view target) {
  constexpr std::string_view kScheme = "http://";
  if (!target.starts_with(kScheme)) return target;
  return target.substr(
      std::min(target.find('/', kScheme.size()), target.size()));
}

JobSession& SessionOf(http_parser* parser) {
  return *static_cast<JobSession*>(parser->data);
}

}  // namespace

const http_parser_settings& JobSession::Callbacks() {
  static constexpr http_parser_settings kCallbacks = {
      .on_url =
          [](http_parser* parser, const char* text, size_t size) {
            SessionOf(parser).target_.append(text, size);
            return 0;
          },
      .on_header_field =
          [](http_parser* parser, const char*, size_t) {
            SessionOf(parser).part_ = Part::kHeaders;
            return 0;
          },
      .on_headers_complete =
          [](http_parser* parser) {
            SessionOf(parser).part_ = Part::kBody;
            const bool declared = (parser->flags & F_CONTENTLENGTH) != 0;
            return declared && parser->content_length > kMaxRequestBytes ? -1
                                                                         : 0;
          },
      .on_message_complete =
          [](http_parser* parser) {
            SessionOf(parser).part_ = Part::kComplete;
            http_parser_pause(parser, 1);
            return 0;
          },
  };
  return kCallbacks;
}

JobSession::JobSession() {
  http_parser_init(&parser_, HTTP_REQUEST);
  parser_.data = this;
}

JobSession::Next JobSession::Consume(std::string_view input, Send send,
                                     bool overloaded) {
  while (!input.empty()) {
    const size_t room = kMaxRequestBytes - request_bytes_;
    const size_t parsed = http_parser_execute(
        &parser_, &Callbacks(), input.data(), std::min(input.size(), room));
    input.remove_prefix(parsed);
    request_bytes_ += parsed;
    const http_errno error = HTTP_PARSER_ERRNO(&parser_);
    if (part_ == Part::kComplete) {
      if (const Next next = Answer(send, overloaded); next != Next::kRead)
        return next;
      http_parser_init(&parser_, HTTP_REQUEST);
      target_.clear();
      request_bytes_ = 0;
      part_ = Part::kTarget;
    } else if (error == HPE_CB_headers_complete || parsed == room) {
      return RefuseOversized(send);
    } else if (error != HPE_OK) {
      return Refuse(HTTP_STATUS_BAD_REQUEST, http_errno_description(error),
                    send);
    }
  }
  return Next::kRead;
}

JobSession::Next JobSession::Answer(Send send, bool overloaded) {
  if (parser_.http_major != 1) {
    return Refuse(HTTP_STATUS_BAD_REQUEST, "expected HTTP/1.x", send);
  }
  if (parser_.method != HTTP_GET) {
    return Refuse(HTTP_STATUS_METHOD_NOT_ALLOWED, "expected GET", send);
  }
  const bool keep_alive = http_should_keep_alive(&parser_) != 0;
  const bool usual = keep_alive && parser_.http_minor > 0;
  std::string_view query = WithoutOrigin(target_);
  bool sent = false;
  if (TakeUntil(query, '?') != "/job") {
    sent = send(Response(HTTP_STATUS_NOT_FOUND, "try /job?cpu_us=N&block_us=M",
                         keep_alive));
  } else if (const std::optional<Job> job = ParseJob(query); !job) {
    sent = send(Response(HTTP_STATUS_BAD_REQUEST, JobUsage(), keep_alive));
  } else if (overloaded) {
    sent = usual ? send(kJobRefused)
                 : send(Response(HTTP_STATUS_SERVICE_UNAVAILABLE, "overloaded",
                                 keep_alive));
  } else {
    RunJob(*job);
    sent = usual ? send(kJobDone)
                 : send(Response(HTTP_STATUS_OK, "ok", keep_alive));
  }
  return sent && keep_alive ? Next::kRead : Next::kClose;
}

JobSession::Next JobSession::RefuseOversized(Send send) const {
  const http_status status = part_ == Part::kTarget ? HTTP_STATUS_URI_TOO_LONG
                             : part_ == Part::kHeaders
                                 ? HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE
                                 : HTTP_STATUS_PAYLOAD_TOO_LARGE;
  return Refuse(status,
                absl::StrCat("a request may have ", kMaxRequestBytes, " bytes"),
                send);
}

JobSession::Next JobSession::Refuse(http_status status, std::string_view why,
                                    Send send) const {
  return send(Response(status, why, /*keep_alive=*/false)) ? Next::kRefuse
                                                           : Next::kClose;
}

std::string JobSession::Response(http_status status, std::string_view text,
                                 bool keep_alive) const {
  std::string response = absl::StrCat(
      "HTTP/1.1 ", static_cast<int>(status), " ", http_status_str(status),
      status == HTTP_STATUS_METHOD_NOT_ALLOWED ? "\r\nAllow: GET" : "",
      "\r\nConnection: ", keep_alive ? "keep-alive" : "close",
      "\r\nContent-Type: text/plain\r\nContent-Length: ", text.size() + 1,
      "\r\n\r\n");
  if (parser_.method != HTTP_HEAD) response.append(text).push_back('\n');
  return response;
}

}  // namespace baton::serve
