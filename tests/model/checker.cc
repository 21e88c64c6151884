#include "tests/model/checker.h"

#include <array>
#include <cstdlib>
#include <optional>
#include <sstream>

// Not relacy.hpp, whose macros redefine new, delete and the memory orders. The
// order matters.
// clang-format off
#include <relacy/base.hpp>
#include <relacy/context.hpp>
#include <relacy/context_base_impl.hpp>
#include <relacy/atomic.hpp>
#include <relacy/atomic_fence.hpp>
#include <relacy/var.hpp>
#include <relacy/stdlib/condition_variable.hpp>
#include <relacy/stdlib/event.hpp>
#include <relacy/stdlib/mutex.hpp>
#include <relacy/stdlib/semaphore.hpp>
// clang-format on

namespace baton::model {
namespace {

constexpr int kMaxThreads = 4;
constexpr uint32_t kMaxVariables = 128;
constexpr uint32_t kMaxPerThread = 2;

// The state of one execution. No entry is reused within it, so that a late
// access to a destroyed atomic is caught.
struct Execution {
  std::array<std::optional<rl::atomic<uint64_t>>, kMaxVariables> words;
  std::array<std::optional<rl::var<int>>, kMaxVariables> plains;
  std::array<const void*, kMaxThreads> sleeping_on = {};
  std::array<void*, kMaxPerThread> per_thread = {};
  uint32_t per_thread_count = 0;
  uint32_t word_count = 0;
  uint32_t plain_count = 0;
  bool woke_spuriously = false;
};

const Model* current_model;
Execution* execution;

// Lives across each point at which other threads may run.
class KeepThreadLocals {
 public:
  KeepThreadLocals() {
    for (uint32_t i = 0; i < execution->per_thread_count; ++i) {
      std::memcpy(&values_[i], execution->per_thread[i], sizeof(void*));
    }
  }
  ~KeepThreadLocals() {
    for (uint32_t i = 0; i < execution->per_thread_count; ++i) {
      std::memcpy(execution->per_thread[i], &values_[i], sizeof(void*));
    }
  }

 private:
  std::array<void*, kMaxPerThread> values_ = {};
};

rl::debug_info Info(Place place) { return {"", place.file, place.line}; }

rl::memory_order Convert(std::memory_order order) {
  switch (order) {
    case std::memory_order_relaxed:
      return rl::mo_relaxed;
    case std::memory_order_consume:
    case std::memory_order_acquire:
      return rl::mo_acquire;
    case std::memory_order_release:
      return rl::mo_release;
    case std::memory_order_acq_rel:
      return rl::mo_acq_rel;
    default:
      return rl::mo_seq_cst;
  }
}

rl::atomic<uint64_t>& WordAt(uint32_t index, Place place) {
  if (index >= execution->word_count || !execution->words[index]) {
    Fail("an atomic was used after its destruction", place);
  }
  return *execution->words[index];
}

// Relacy does not order seq_cst operations against seq_cst fences, as C++20
// does. A fence after each such write makes up for that.
void FenceIfSequential(std::memory_order order, Place place) {
  if (order == std::memory_order_seq_cst) Fence(order, place);
}

template <int kThreads>
struct Suite : rl::test_suite<Suite<kThreads>, kThreads> {
  void before() {
    execution = &state;
    current_model->construct();
  }
  void thread(unsigned index) { current_model->run(static_cast<int>(index)); }
  void after() { current_model->finish(); }

  Execution state;
};

template <int kThreads>
Verdict ExploreThreads() {
  // Relacy tracks what operator new allocates, and its own streams avoid that.
  rl::ostringstream trace;
  rl::ostringstream progress;
  rl::ostringstream schedule;
  rl::test_params params;
  params.output_stream = &trace;
  params.progress_stream = &progress;
  params.search_type = rl::sched_bound;
  params.context_bound = current_model->preemptions;
  const auto search = [&](bool replay) {
    return rl::run_test<Suite<kThreads>, rl::context_bound_scheduler<kThreads>>(
        params, schedule, replay);
  };
  if (search(false) == rl::test_result_success) {
    return {true, params.stop_iteration, ""};
  }
  params.initial_state = schedule.str();
  params.collect_history = true;
  search(true);
  return {false, params.stop_iteration, trace.str().c_str()};
}

}  // namespace

void Fail(const char* what, Place place) {
  rl::ctx().fail_test(what, rl::test_result_user_assert_failed, Info(place));
  std::abort();  // Not reached: the simulated thread is abandoned.
}

int Choose(int count) { return static_cast<int>(rl::rand(count)); }

int ThisThread() { return static_cast<int>(rl::thread_index()); }

void Pause(Place place) {
  const KeepThreadLocals keep;
  rl::ctx().yield(1, Info(place));
}

void KeepPerThread(void* pointer_variable) {
  MODEL_CHECK(execution->per_thread_count < kMaxPerThread);
  execution->per_thread[execution->per_thread_count++] = pointer_variable;
}

Indivisible::Indivisible() {
  const KeepThreadLocals keep;
  rl::ctx().sched();
  rl::ctx().disable_preemption();
}

Indivisible::~Indivisible() { rl::ctx().enable_preemption(); }

void Fence(std::memory_order order, Place place) {
  const KeepThreadLocals keep;
  rl::atomic_thread_fence(Convert(order), Info(place));
}

Word::Word(uint64_t value) : index_(execution->word_count++) {
  MODEL_CHECK(index_ < kMaxVariables);
  const rl::preemption_disabler unshared(rl::ctx());
  execution->words[index_].emplace(value);
}

Word::~Word() { execution->words[index_].reset(); }

uint64_t Word::Load(std::memory_order order, Place place) const {
  const Indivisible step;
  return WordAt(index_, place).load(Convert(order), Info(place));
}

void Word::Store(uint64_t value, std::memory_order order, Place place) {
  const Indivisible step;
  WordAt(index_, place).store(value, Convert(order), Info(place));
  FenceIfSequential(order, place);
}

uint64_t Word::Peek() const {
  return WordAt(index_, Place::Here()).debug_value();
}

void Word::Replace(uint64_t value, std::memory_order order, Place place) {
  WordAt(index_, place).exchange(value, Convert(order), Info(place));
  FenceIfSequential(order, place);
}

void Word::Observe(std::memory_order order, Place place) const {
  uint64_t other = ~Peek();
  WordAt(index_, place)
      .compare_exchange_strong(other, 0, Convert(order), Info(place));
}

Plain::Plain() : index_(execution->plain_count++) {
  MODEL_CHECK(index_ < kMaxVariables);
  execution->plains[index_].emplace(0);
}

int Plain::Get(Place place) const {
  return (*execution->plains[index_])(Info(place)).load();
}

void Plain::Set(int value, Place place) {
  (*execution->plains[index_])(Info(place)).store(value);
}

bool Sleep(const Atomic<uint32_t>& word, uint32_t expected, bool timed,
           Place place) {
  const Indivisible step;
  if (word.Peek() != expected) {
    // Fails, and so keeps the caller from reading an older value again.
    const_cast<Atomic<uint32_t>&>(word).compare_exchange_strong(
        expected, expected, std::memory_order_relaxed, place);
    return true;
  }
  if (!execution->woke_spuriously && Choose(2) == 1) {
    execution->woke_spuriously = true;
    return true;
  }
  const void*& sleeping_on = execution->sleeping_on[ThisThread()];
  sleeping_on = &word;
  const KeepThreadLocals keep;
  const rl::unpark_reason reason =
      rl::ctx().park_current_thread(timed, false, false, Info(place));
  sleeping_on = nullptr;
  return reason != rl::unpark_reason_timeout;
}

void WakeOne(const void* word, Place place) {
  const Indivisible step;
  std::array<int, kMaxThreads> sleepers;
  int count = 0;
  for (int thread = 0; thread < kMaxThreads; ++thread) {
    if (execution->sleeping_on[thread] == word) sleepers[count++] = thread;
  }
  if (count == 0) return;
  const int thread = sleepers[Choose(count)];
  execution->sleeping_on[thread] = nullptr;
  rl::ctx().unpark_thread(thread, false, Info(place));
}

Verdict Explore(const Model& model) {
  current_model = &model;
  switch (model.threads) {
    case 2:
      return ExploreThreads<2>();
    case 3:
      return ExploreThreads<3>();
    case kMaxThreads:
      return ExploreThreads<kMaxThreads>();
    default:
      return {false, 0, "a model has 2 to 4 threads"};
  }
}

std::vector<Model>& Models() {
  static std::vector<Model> models;
  return models;
}

}  // namespace baton::model
