// Boost 1.74's Asio uses std::exchange without including its header.
#include <utility>
// Keep this include below that one.
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

#include "tools/bench/peers/libraries.h"

namespace baton::bench {
namespace {

class AsioPool {
 public:
  template <class Task>
  void Post(Task task) {
    boost::asio::post(pool_, std::move(task));
  }

 private:
  boost::asio::thread_pool pool_{AllowedCpus().size()};
};

}  // namespace

absl::StatusOr<Sample> AsioBatch(const Batch& batch) {
  AsioPool pool;
  return PostBatch(pool, batch);
}

absl::StatusOr<Sample> AsioBatchFromPool(const Batch& batch) {
  AsioPool pool;
  return batch.Measure([&] {
    Countdown left(batch.tasks);
    pool.Post([&] {
      for (int i = batch.tasks; i > 0; --i) {
        pool.Post([&batch, &left] {
          batch.RunTask();
          left.Arrive();
        });
      }
    });
    left.Wait();
  });
}

}  // namespace baton::bench
