// Code written for asio::thread_pool, run on an Executor by changing one type.

#include <boost/asio/execution.hpp>
#include <boost/asio/execution_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/thread_pool.hpp>
#include <utility>

#include "baton/executor.h"
#include "migration.h"

namespace asio = boost::asio;

class BatonPool : public asio::execution_context {
 public:
  struct executor_type {
    template <class F>
    void execute(F task) const {
      pool->tasks_.Schedule(std::move(task)).IgnoreError();
    }
    asio::execution_context& query(asio::execution::context_t) const {
      return *pool;
    }
    static constexpr auto query(asio::execution::blocking_t) {
      return asio::execution::blocking_t::never;
    }
    bool operator==(const executor_type&) const = default;

    BatonPool* pool;
  };

  executor_type get_executor() { return {this}; }
  void join() { tasks_.Drain().IgnoreError(); }

 private:
  baton::Executor tasks_;
};

namespace {

// The existing code: it adds up squares, with a strand in place of a lock.
template <class Pool>
int64_t SumOfSquares(Pool& pool, int count) {
  auto strand = asio::make_strand(pool);
  int64_t sum = 0;
  for (int64_t i = 1; i <= count; ++i) {
    asio::post(pool, [&, i] {
      asio::post(strand, [&sum, square = i * i] { sum += square; });
    });
  }
  pool.join();
  return sum;
}

template <class Pool>
double TimeSumOfSquares(Pool&& pool, int64_t count) {
  const auto start = migration::Clock::now();
  const bool right = SumOfSquares(pool, static_cast<int>(count)) ==
                     count * (count + 1) * (2 * count + 1) / 6;
  return right ? migration::MillisSince(start) : -1;
}

template <class Pool>
struct Posting : Pool {
  using Pool::Pool;

  template <class F>
  void Post(F task) {
    asio::post(this->get_executor(), std::move(task));
  }
  void Wait() { this->join(); }
};

}  // namespace

int main(int argc, char** argv) {
  migration::Comparison comparison(argc, argv,
                                   {"thread a CPU", "64 threads", "Executor"});
  migration::ComparePools<Posting<asio::thread_pool>, Posting<BatonPool>>(
      comparison);
  const int count = comparison.Scaled(50'000);
  const auto with_threads = [count](int threads) {
    return [=] { return TimeSumOfSquares(asio::thread_pool(threads), count); };
  };
  comparison.Add("50,000 tasks that each post to a strand",
                 {with_threads(migration::Cpus()), with_threads(64),
                  [=] { return TimeSumOfSquares(BatonPool(), count); }});
  return comparison.ExitStatus();
}
