// Measures each adapter beside its library's own threads. It takes the flags of
// `baton bench`, and is a program of its own so that installing baton needs
// none of these libraries.

#include "tests/adapters/slow/compare.h"
#include "tools/bench/command.h"
#include "tools/cli/command_line.h"

int main(int argc, char** argv) {
  namespace bench = baton::bench;
  static constexpr bench::NamedSuite kSuites[] = {
      {"httplib", "cpp-httplib's server", bench::HttplibSuite, true},
      {"asio", "Asio's thread_pool", bench::AsioSuite, true},
      {"thrift", "Thrift's TNonblockingServer", bench::ThriftSuite, true},
      {"grpc", "gRPC's server", bench::GrpcSuite, true},
      {"tls", "TLS with OpenSSL", bench::TlsSuite, true},
      {"service", "the example service", bench::ServiceSuite, true},
  };
  baton::cli::CommandLine line("bench", {argv + 1, argv + argc});
  return bench::RunBenchCommand(line, kSuites);
}
