// Runs a few threads of real code under every schedule, on Relacy's simulation
// of the C++ memory model.
//
//   struct Publish {
//     static constexpr int kThreads = 2;
//     static constexpr int kPreemptions = kUnbounded;
//     void Run(int thread) { ... MODEL_CHECK(data.Get() == 1); ... }
//     void Finish() {}  // After all threads have ended.
//     Plain data;
//     Atomic<bool> ready;
//   };
//   MODEL(Example, Publish);
//
// A model is constructed anew for each execution. It fails on a false check, a
// race on a Plain, a deadlock, a livelock, or the use of a destroyed Atomic. It
// must be deterministic, and should not allocate.

#ifndef BATON_TESTS_MODEL_CHECKER_H_
#define BATON_TESTS_MODEL_CHECKER_H_

#include <atomic>
#include <cstdint>
#include <cstring>
#include <new>
#include <string>
#include <vector>

namespace baton::model {

inline constexpr auto kRelaxed = std::memory_order_relaxed;

// The caller's line, for the trace of a failed execution.
struct Place {
  static Place Here(const char* file = __builtin_FILE(),
                    unsigned line = __builtin_LINE()) {
    return {file, line};
  }
  const char* file;
  unsigned line;
};

[[noreturn]] void Fail(const char* what, Place place = Place::Here());

#define MODEL_CHECK(condition) \
  ((condition) ? void() : baton::model::Fail(#condition))

// Each of 0 to `count` - 1, in different executions.
int Choose(int count);

int ThisThread();

// In a loop that waits for another thread: lets that one run.
void Pause(Place place = Place::Here());

// Other threads may run just before it, but not while it lives.
class Indivisible {
 public:
  Indivisible();
  ~Indivisible();
  Indivisible(const Indivisible&) = delete;
  Indivisible& operator=(const Indivisible&) = delete;
};

void Fence(std::memory_order order, Place place = Place::Here());

// An atomic of up to 64 bits, without its type.
class Word {
 public:
  explicit Word(uint64_t value);
  ~Word();
  Word(const Word&) = delete;
  Word& operator=(const Word&) = delete;

  uint64_t Load(std::memory_order order, Place place) const;
  void Store(uint64_t value, std::memory_order order, Place place);
  // The newest value, with no effect on the simulation.
  uint64_t Peek() const;
  // These two must be called inside an Indivisible. Replace is the write of a
  // read-modify-write, and Observe is a compare-exchange that fails.
  void Replace(uint64_t value, std::memory_order order, Place place);
  void Observe(std::memory_order order, Place place) const;

 private:
  uint32_t index_;
};

// Stands in for std::atomic. A weak compare-exchange never fails spuriously.
template <class T>
class Atomic {
 public:
  using Order = std::memory_order;
  static constexpr bool is_always_lock_free = true;

  Atomic(T value = T())  // NOLINT(google-explicit-constructor)
      : word_(Encode(value)) {}

  T Peek() const { return Decode(word_.Peek()); }

  T load(Order order = Order::seq_cst, Place place = Place::Here()) const {
    return Decode(word_.Load(order, place));
  }
  void store(T value, Order order = Order::seq_cst,
             Place place = Place::Here()) {
    word_.Store(Encode(value), order, place);
  }
  T exchange(T value, Order order = Order::seq_cst,
             Place place = Place::Here()) {
    return Modify([&](T) { return value; }, order, place);
  }
  T fetch_add(T by, Order order = Order::seq_cst, Place place = Place::Here()) {
    return Modify([&](T old) { return old + by; }, order, place);
  }
  T fetch_sub(T by, Order order = Order::seq_cst, Place place = Place::Here()) {
    return Modify([&](T old) { return old - by; }, order, place);
  }
  T fetch_or(T by, Order order = Order::seq_cst, Place place = Place::Here()) {
    return Modify([&](T old) { return old | by; }, order, place);
  }
  T fetch_and(T by, Order order = Order::seq_cst, Place place = Place::Here()) {
    return Modify([&](T old) { return old & by; }, order, place);
  }

  bool compare_exchange_strong(T& expected, T desired, Order success,
                               Order failure, Place place = Place::Here()) {
    const Indivisible step;
    if (word_.Peek() == Encode(expected)) {
      word_.Replace(Encode(desired), success, place);
      return true;
    }
    word_.Observe(failure, place);
    expected = Peek();
    return false;
  }
  bool compare_exchange_strong(T& expected, T desired,
                               Order order = Order::seq_cst,
                               Place place = Place::Here()) {
    const Order failure = order == Order::acq_rel   ? Order::acquire
                          : order == Order::release ? Order::relaxed
                                                    : order;
    return compare_exchange_strong(expected, desired, order, failure, place);
  }
  bool compare_exchange_weak(T& expected, T desired, Order success,
                             Order failure, Place place = Place::Here()) {
    return compare_exchange_strong(expected, desired, success, failure, place);
  }
  bool compare_exchange_weak(T& expected, T desired,
                             Order order = Order::seq_cst,
                             Place place = Place::Here()) {
    return compare_exchange_strong(expected, desired, order, place);
  }

 private:
  static uint64_t Encode(T value) {
    uint64_t word = 0;
    std::memcpy(&word, &value, sizeof value);
    return word;
  }
  static T Decode(uint64_t word) {
    T value;
    std::memcpy(&value, &word, sizeof value);
    return value;
  }

  template <class F>
  T Modify(F change, Order order, Place place) {
    const Indivisible step;
    const T old = Peek();
    word_.Replace(Encode(change(old)), order, place);
    return old;
  }

  Word word_;
};

// An int that is not atomic: accesses that nothing orders fail the model.
class Plain {
 public:
  Plain();
  Plain(const Plain&) = delete;
  Plain& operator=(const Plain&) = delete;

  int Get(Place place = Place::Here()) const;
  void Set(int value, Place place = Place::Here());

 private:
  uint32_t index_;
};

// The kernel's futex, which orders no memory. Sleep may return for no reason,
// once in an execution. It returns false if `timed` and the time ran out.
bool Sleep(const Atomic<uint32_t>& word, uint32_t expected, bool timed,
           Place place = Place::Here());
// `word` may have been destroyed.
void WakeOne(const void* word, Place place = Place::Here());

// Simulated threads share one real thread. This gives each its own value of a
// thread-local pointer, which it must set first. Call it from the constructor.
void KeepPerThread(void* pointer_variable);

// For kPreemptions, which limits how often an execution switches away from a
// thread that could have gone on.
inline constexpr int kUnbounded = 1000;

struct Model {
  const char* suite;
  const char* name;
  int threads;
  int preemptions;
  void (*construct)();
  void (*run)(int thread);
  void (*finish)();
};

struct Verdict {
  bool passed;
  uint64_t executions;
  std::string trace;  // Of the execution that failed.
};

Verdict Explore(const Model& model);

std::vector<Model>& Models();

template <class M>
bool Register(const char* suite, const char* name) {
  // Never destroyed after a failure, which abandons the threads half way.
  alignas(M) static char storage[sizeof(M)];
  static M* instance;
  Models().push_back({suite, name, M::kThreads, M::kPreemptions,
                      [] { instance = new (storage) M; },
                      [](int thread) { instance->Run(thread); },
                      [] {
                        instance->Finish();
                        instance->~M();
                      }});
  return true;
}

#define MODEL(suite, type)              \
  [[maybe_unused]] const bool k##type = \
      baton::model::Register<type>(#suite, #type)

}  // namespace baton::model

#endif  // BATON_TESTS_MODEL_CHECKER_H_
