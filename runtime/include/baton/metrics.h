// Metrics for a Prometheus server to scrape:
//
//   if (path == "/metrics") return Reply(socket, baton::PrometheusText());

#ifndef BATON_METRICS_H_
#define BATON_METRICS_H_

#include <string>

#include "baton/internal/export.h"
#include "baton/internal/timing.h"

namespace baton {
namespace internal {

BATON_API std::string CollectMetrics();

}  // namespace internal

// GetStats, and the figures of each Executor and Serve that has a name, in
// Prometheus's text format, version 0.0.4. Those that share a name are summed.
// Any thread may call it, and it does not start the runtime.
template <class Caller = void>
std::string PrometheusText() {
  internal::MayAsk<internal::kMetrics, Caller>();
  return internal::CollectMetrics();
}

}  // namespace baton

#endif  // BATON_METRICS_H_
