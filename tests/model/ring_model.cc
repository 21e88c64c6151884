// The run queue: every item that goes in comes out once, in order, with all
// that was written to it. The ring is the real one. The rseq push is assembly,
// so it is restated here, one memory access a step.

#include "tests/model/substitute.h"
// The code under test.
#include "runtime/core/ring.h"

namespace baton::model {
namespace {

using kernel::PushResult;

// What the kernel does for restartable sequences.
class Cpus {
 public:
  Cpus() { instance_ = this; }
  static Cpus& Get() { return *instance_; }

  int current() const { return cpu_of_[ThisThread()]; }
  void MoveTo(int cpu) { cpu_of_[ThisThread()] = cpu; }

  // Runs `step` on the caller's CPU, unless another thread has run there since
  // Begin. A context switch orders memory among the threads of one CPU.
  template <class F>
  bool Step(F step) {
    const Indivisible indivisible;
    if (in_sequence_[current()] != ThisThread()) return false;
    order_[current()].exchange(0, std::memory_order_acquire);
    step();
    order_[current()].exchange(0, std::memory_order_release);
    return true;
  }
  void Begin() {
    const Indivisible indivisible;
    in_sequence_[current()] = ThisThread();
  }

  // membarrier: interrupts every CPU.
  void Interrupt() {
    const Indivisible indivisible;
    for (int cpu = 0; cpu < 2; ++cpu) {
      in_sequence_[cpu] = -1;
      order_[cpu].exchange(0, std::memory_order_acq_rel);
    }
  }

 private:
  static inline Cpus* instance_;
  int cpu_of_[4] = {};
  int in_sequence_[2] = {-1, -1};
  Atomic<int> order_[2];
};

struct Item {
  Plain payload;
  int times_taken = 0;
  bool accepted = false;
};

template <uint32_t kCapacity, int kItems>
struct RingModel {
  using Ring = internal::Ring<Item, kCapacity>;

  PushResult Push(int index) {
    items[index].payload.Set(index + 1);
    const PushResult result = ring.Push(&items[index]);
    items[index].accepted = result == PushResult::kDone;
    return result;
  }

  // Returns the item's index.
  int Consume(Item* item) {
    const int index = static_cast<int>(item - items);
    MODEL_CHECK(item != nullptr && item->payload.Get() == index + 1);
    MODEL_CHECK(++item->times_taken == 1);
    return index;
  }

  void Pop() {
    if (Item* item = ring.Pop()) Consume(item);
  }

  void TakeHalf() {
    Item* batch[Ring::kHalf];
    const uint32_t count = ring.TakeHalf(batch);
    MODEL_CHECK(count <= Ring::kHalf);
    for (uint32_t i = 0; i < count; ++i) Consume(batch[i]);
  }

  void Finish() {
    MODEL_CHECK(ring.size() <= kCapacity);
    while (!ring.empty()) Pop();
    for (const Item& item : items) {
      MODEL_CHECK(item.times_taken == (item.accepted ? 1 : 0));
    }
  }

  Cpus cpus;
  Ring ring;
  Item items[kItems];
};

// One producer wraps around, and one consumer sees its items in order.
template <bool kRseq>
struct KeepsOrder : RingModel<2, 3> {
  static constexpr int kThreads = 2;
  static constexpr int kPreemptions = 4;

  KeepsOrder() { ring.Bind(kRseq ? 0 : Ring::kUnbound); }

  void Run(int thread) {
    if (thread == 0) {
      MODEL_CHECK(Push(0) == PushResult::kDone);
      MODEL_CHECK(Push(1) == PushResult::kDone);
      MODEL_CHECK(Push(2) != PushResult::kRefused);
      return;
    }
    for (int tries = 0, next = 0; tries < 3; ++tries) {
      if (Item* item = ring.Pop()) MODEL_CHECK(Consume(item) == next++);
    }
  }
};
using RseqKeepsOrder = KeepsOrder<true>;
using FallbackKeepsOrder = KeepsOrder<false>;
MODEL(Ring, RseqKeepsOrder);
MODEL(Ring, FallbackKeepsOrder);

// Two producers on one CPU interrupt each other at every step, while a thief
// frees cells for them to reuse.
template <bool kRseq>
struct ProducersAndThief : RingModel<2, 4> {
  static constexpr int kThreads = 3;
  static constexpr int kPreemptions = 3;

  ProducersAndThief() {
    ring.Bind(kRseq ? 0 : Ring::kUnbound);
    Push(3);
  }

  void Run(int thread) {
    if (thread == 2) return TakeHalf();
    Push(thread);
    if (thread == 0) Push(2);
  }
};
using RseqProducersAndThief = ProducersAndThief<true>;
using FallbackProducersAndThief = ProducersAndThief<false>;
MODEL(Ring, RseqProducersAndThief);
MODEL(Ring, FallbackProducersAndThief);

// The holder finds its ring full and spills half, beside a pop and a steal.
template <bool kRseq>
struct SpillStealAndPop : RingModel<4, 6> {
  static constexpr int kThreads = 3;
  static constexpr int kPreemptions = 2;

  SpillStealAndPop() {
    ring.Bind(kRseq ? 0 : Ring::kUnbound);
    for (int i = 0; i < 4; ++i) Push(i);
  }

  void Run(int thread) {
    if (thread == 1) return TakeHalf();
    if (thread == 2) return Pop();
    for (int i = 4; i < 6; ++i) {
      if (Push(i) == PushResult::kDone) continue;
      TakeHalf();
      MODEL_CHECK(Push(i) == PushResult::kDone);
    }
  }
};
using RseqSpillStealAndPop = SpillStealAndPop<true>;
using FallbackSpillStealAndPop = SpillStealAndPop<false>;
MODEL(Ring, RseqSpillStealAndPop);
MODEL(Ring, FallbackSpillStealAndPop);

// The ring moves to another CPU while threads on both push.
struct RebindUnderPushes : RingModel<2, 2> {
  static constexpr int kThreads = 3;
  static constexpr int kPreemptions = 4;

  RebindUnderPushes() { ring.Bind(0); }

  void Run(int thread) {
    if (thread == 2) return ring.Rebind(1);
    cpus.MoveTo(thread);
    Push(thread);
  }
};
MODEL(Ring, RebindUnderPushes);

}  // namespace
}  // namespace baton::model

namespace baton::kernel {

PushResult RseqPush(const std::atomic<int32_t>* cpu,
                    const std::atomic<uint32_t>* head,
                    std::atomic<uint32_t>* tail, std::atomic<void*>* items,
                    uint32_t capacity, void* item) {
  constexpr auto kLoad = std::memory_order_acquire;  // As on x86.
  constexpr auto kStore = std::memory_order_release;
  model::Cpus& cpus = model::Cpus::Get();
  for (int tries = 2; tries > 0; --tries) {
    int32_t owner = 0;
    uint32_t position = 0;
    uint32_t size = 0;
    cpus.Begin();
    if (!cpus.Step([&] { owner = cpu->load(kLoad); })) continue;
    if (owner != cpus.current()) return PushResult::kRefused;
    if (!cpus.Step([&] { position = tail->load(kLoad); })) continue;
    if (!cpus.Step([&] { size = position - head->load(kLoad); })) continue;
    if (size >= capacity) return PushResult::kFull;
    if (cpus.Step([&] { items[position % capacity].store(item, kStore); }) &&
        cpus.Step([&] { tail->store(position + 1, kStore); })) {
      return PushResult::kDone;
    }
  }
  return PushResult::kRefused;
}

bool RseqFence() {
  model::Cpus::Get().Interrupt();
  return true;
}

}  // namespace baton::kernel
