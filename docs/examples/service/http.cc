#include "docs/examples/service/http.h"

#include <zstd.h>

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace service {
namespace {

constexpr size_t kWorthCompressing = 4096;

bool Compress(std::string& text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  const size_t size = ZSTD_compress(packed.data(), packed.size(), text.data(),
                                    text.size(), ZSTD_CLEVEL_DEFAULT);
  if (ZSTD_isError(size) != 0) return false;
  packed.resize(size);
  text = std::move(packed);
  return true;
}

std::string Format(Response response, bool accepts_zstd) {
  const bool zstd = accepts_zstd && response.body.size() >= kWorthCompressing &&
                    Compress(response.body);
  return absl::StrCat(
      "HTTP/1.1 ", response.status, " ",
      http_status_str(static_cast<http_status>(response.status)),
      zstd ? "\r\nContent-Encoding: zstd" : "",
      "\r\nContent-Type: text/plain\r\nContent-Length: ", response.body.size(),
      "\r\n\r\n", response.body);
}

Session& Of(http_parser* parser) {
  return *static_cast<Session*>(parser->data);
}

}  // namespace

Session::Session(Route route) : route_(std::move(route)) {
  http_parser_init(&parser_, HTTP_REQUEST);
  parser_.data = this;
}

void Session::EndHeader() {
  if (!std::exchange(in_value_, false)) return;
  request_.accepts_zstd |= absl::EqualsIgnoreCase(field_, "Accept-Encoding") &&
                           absl::StrContains(value_, "zstd");
  field_.clear();
  value_.clear();
}

// Each text may come in several pieces.
const http_parser_settings& Session::Callbacks() {
  static constexpr http_parser_settings kCallbacks = {
      .on_url =
          [](http_parser* parser, const char* text, size_t size) {
            Of(parser).request_.path.append(text, size);
            return 0;
          },
      .on_header_field =
          [](http_parser* parser, const char* text, size_t size) {
            Of(parser).EndHeader();
            Of(parser).field_.append(text, size);
            return 0;
          },
      .on_header_value =
          [](http_parser* parser, const char* text, size_t size) {
            Of(parser).in_value_ = true;
            Of(parser).value_.append(text, size);
            return 0;
          },
      .on_body =
          [](http_parser* parser, const char* text, size_t size) {
            Of(parser).request_.body.append(text, size);
            return 0;
          },
      .on_message_complete =
          [](http_parser* parser) {
            Of(parser).EndHeader();
            http_parser_pause(parser, 1);
            return 0;
          }};
  return kCallbacks;
}

bool Session::Consume(std::string_view input,
                      absl::FunctionRef<bool(std::string_view)> send) {
  const auto refuse = [&](int status, std::string why) {
    send(Format({status, std::move(why) + "\n"}, false));
    return false;
  };
  while (!input.empty()) {
    const size_t used =
        http_parser_execute(&parser_, &Callbacks(), input.data(), input.size());
    input.remove_prefix(used);
    request_bytes_ += used;
    const http_errno state = HTTP_PARSER_ERRNO(&parser_);
    if (request_bytes_ > kMaxRequestBytes) {
      return refuse(413, absl::StrCat("a request may have at most ",
                                      kMaxRequestBytes, " bytes"));
    }
    if (state == HPE_OK) continue;
    if (state != HPE_PAUSED) return refuse(400, http_errno_description(state));

    http_parser_pause(&parser_, 0);
    request_bytes_ = 0;
    request_.method = http_method_str(static_cast<http_method>(parser_.method));
    const Request request = std::exchange(request_, {});
    if (!send(Format(route_(request), request.accepts_zstd)) ||
        http_should_keep_alive(&parser_) == 0) {
      return false;
    }
  }
  return true;
}

}  // namespace service
