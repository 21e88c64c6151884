// The rows of the libraries that were not found when baton was built.

#include "absl/strings/str_cat.h"
#include "tools/bench/peers/libraries.h"

namespace baton::bench {
namespace {

[[maybe_unused]] absl::Status Without(const char* package) {
  return Skip(absl::StrCat("baton was built without ", package));
}

}  // namespace

#ifndef BATON_HAS_ASIO
absl::StatusOr<Sample> AsioBatch(const Batch&) {
  return Without("libboost-dev");
}
absl::StatusOr<Sample> AsioBatchFromPool(const Batch&) {
  return Without("libboost-dev");
}
#endif

#ifndef BATON_HAS_BOOST_FIBER
absl::StatusOr<Sample> BoostFiberBatch(const Batch&) {
  return Without("libboost-fiber-dev");
}
absl::StatusOr<Sample> BoostFiberSkynet(int64_t) {
  return Without("libboost-fiber-dev");
}
absl::StatusOr<Sample> BoostFiberRing(int) {
  return Without("libboost-fiber-dev");
}
#endif

#ifndef BATON_HAS_TBB
absl::StatusOr<Sample> TbbBatch(const Batch&) { return Without("libtbb-dev"); }
absl::StatusOr<Sample> TbbSkynet(int64_t) { return Without("libtbb-dev"); }
absl::StatusOr<Sample> TbbLoop(Loop) { return Without("libtbb-dev"); }
#endif

}  // namespace baton::bench
