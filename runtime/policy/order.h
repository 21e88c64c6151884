// Who runs next on a slot.
//
//  1. A *chain* goes on for one time slice: a child that is being joined, its
//     next sibling, or the fiber that the last one readied.
//  2. Joins resume depth first, so a tree needs threads for its depth and not
//     for its width. They and the queues take turns, a slice each.
//  3. The queues take turns, a fiber each.
//  4. Preempted fibers get the time that nobody wants, and a share of the rest.

#ifndef BATON_RUNTIME_POLICY_ORDER_H_
#define BATON_RUNTIME_POLICY_ORDER_H_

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
  kNone,
};

// What a slot could run now.
struct Choices {
  static constexpr int kQueues = 3;

  void Set(Source queue, bool ready) {
    queues |= static_cast<unsigned>(ready) << static_cast<int>(queue);
  }

  unsigned queues = 0;
  int joins = 0;
  bool preempted = false;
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

  // Whether the last choice went ahead of waiting joins. Such a job must not go
  // on to its siblings, which would open another branch of the tree.
  bool out_of_turn() const { return queues_turn_; }
  // Whether such a job has opened one all the same, by joining children.
  bool Deepened(int joins) const { return queues_turn_ && joins > depth_; }

 private:
  Source NextQueue(unsigned queues);
  Source NextJoin(int joins, int64_t now);

  int64_t slice_;
  int64_t chain_start_ = 0;
  int64_t turn_start_ = 0;  // Of the joins, or of the queues.
  int64_t oldest_join_at_ = 0;
  int64_t preempted_since_ = 0;  // They have been waiting.
  int depth_ = 0;                // Of the joins, at the last choice.
  int last_queue_ = 0;
  bool queues_turn_ = false;
  bool preempted_ran_ = false;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_POLICY_ORDER_H_
