// What the adapters' benchmarks share: the loads of `baton bench server`, on a
// library's own threads and on baton.

#ifndef BATON_TESTS_ADAPTERS_SLOW_COMPARE_H_
#define BATON_TESTS_ADAPTERS_SLOW_COMPARE_H_

#include <string>
#include <string_view>

#include "tools/bench/harness/suite.h"
#include "tools/bench/server/load.h"
#include "tools/bench/server/loads.h"
#include "tools/bench/server/models.h"

namespace baton::bench {

struct Comparison {
  Models models;  // baton's, and then the one that it is held to.
  Protocol protocol;
  int per_second = 8000;
  int connections = 512;
  // Whether the client has threads, which a spinning generator would hold up.
  bool client_has_threads = false;
};

// Adds a table for `load`, whose rate and setting are not used.
void AddComparison(Suite& suite, const Comparison& comparison, const Load& load,
                   const Settings& settings);

// The mixed and block-then-compute loads.
Suite Compare(const Comparison& comparison, const Settings& settings);

// Runs the job that `query` describes, or returns false.
bool RunQuery(std::string_view query);

Suite AsioSuite(const Settings& settings);
Suite GrpcSuite(const Settings& settings);
Suite HttplibSuite(const Settings& settings);
Suite ServiceSuite(const Settings& settings);
Suite ThriftSuite(const Settings& settings);
Suite TlsSuite(const Settings& settings);

}  // namespace baton::bench

#endif  // BATON_TESTS_ADAPTERS_SLOW_COMPARE_H_
