#ifndef BATON_TESTS_SERVE_REQUEST_H_
#define BATON_TESTS_SERVE_REQUEST_H_

#include <string>

namespace baton::test {

inline std::string Get(const std::string& target,
                       const std::string& headers = "") {
  return "GET " + target + " HTTP/1.1\r\nHost: a\r\n" + headers + "\r\n";
}

}  // namespace baton::test

#endif  // BATON_TESTS_SERVE_REQUEST_H_
