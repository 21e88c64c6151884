// Who runs next on a slot.
//
//  1. A class goes before those below it. One that has been kept waiting for
//     its share of slices gets the next.
//  2. A *chain* goes on for one time slice: a child that is being joined, its
//     next sibling, or the fiber that the last one readied.
//  3. Joins resume depth first, so a tree needs threads for its depth and not
//     for its width. They and the queues take turns, a slice each.
//  4. The queues take turns, a fiber each.
//  5. Preempted fibers get the time that nobody wants, and a share of the rest.

#ifndef BATON_RUNTIME_POLICY_ORDER_H_
#define BATON_RUNTIME_POLICY_ORDER_H_

#include <array>
#include <cstdint>

namespace baton::internal {

enum class Source : uint8_t {
  // The queues.
  kWoken,     // Started fibers whose wait has ended.
  kJobs,      // Jobs, and fibers that have yielded.
  kWithheld,  // Jobs that admission.h kept back, and now lets start.

  kNewestJoin,
  kOldestJoin,
  kPreempted,
  kBackground,
  kNone,
};

// What a slot could run now, of the high or the normal class.
struct ClassChoices {
  static constexpr int kQueues = 3;

  void Set(Source queue, bool ready) {
    queues |= static_cast<unsigned>(ready) << static_cast<int>(queue);
  }
  bool any() const { return queues != 0 || joins != 0; }

  unsigned queues = 0;
  int joins = 0;
};

struct Choices {
  ClassChoices high;
  ClassChoices normal;
  bool preempted = false;  // These count as normal.
  bool background = false;
};

class Order {
 public:
  explicit Order(int64_t slice = 0) : slice_(slice) {}

  bool ChainMayGoOn(int64_t now) const { return now - chain_start_ < slice_; }
  void StartChain(int64_t now) { chain_start_ = now; }

  // Where to take the next fiber from, when no chain goes on. kPreempted means
  // that its share is due. After kNone the slot steals, and only then resumes a
  // preempted fiber on spare time.
  Source Next(const Choices& choices, int64_t now);
  void ResumedOnSpareTime() { preempted_ran_ = true; }

  // Whether the normal class is having its share, or what a high fiber yielded.
  bool normal_has_turn() const { return normal_share_.begun; }
  void YieldToNormal(int64_t now) {
    normal_share_ = {now, true};
    saw_classes_ = true;
  }

  // Whether the last choice is of the high class.
  bool high() const { return high_; }
  // Whether it went ahead of waiting joins. Such a job must not go on to its
  // siblings, which would open another branch of the tree.
  bool out_of_turn() const { return turns_[high_].queues_turn; }
  // Whether such a job has opened one all the same, by joining children.
  bool Deepened(const Choices& choices) const {
    return turns_[high_].Deepened(high_ ? choices.high : choices.normal);
  }

 private:
  // Rule 1, for one of the lower classes.
  struct Share {
    bool Due(bool kept_waiting, int64_t slice, int64_t now);

    int64_t turn_start = INT64_MAX;
    bool begun = false;
  };

  // Rules 3 and 4, for one class.
  struct Turns {
    bool Deepened(const ClassChoices& choices) const {
      return queues_turn && choices.joins > depth;
    }
    Source Next(const ClassChoices& choices, int64_t slice, int64_t now);

    int64_t start = 0;  // Of the joins' turn, or the queues'.
    int64_t oldest_join_at = 0;
    int depth = 0;  // Of the joins, at the last choice.
    int last_queue = 0;
    bool queues_turn = false;
  };

  // Returns true for the background class, and otherwise sets `high_`.
  bool ChooseClass(const Choices& choices, int64_t now);

  int64_t slice_;
  int64_t chain_start_ = 0;
  int64_t preempted_since_ = 0;  // They have been waiting.
  Share normal_share_;
  Share background_share_;
  std::array<Turns, 2> turns_;  // Normal, then high.
  bool high_ = false;
  bool saw_classes_ = false;  // Or else the shares and `high_` are at rest.
  bool preempted_ran_ = false;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_POLICY_ORDER_H_
