// An operation that stays on its slot must not write what other slots use.

#include <cstddef>
#include <cstdio>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/sharing/ledger.h"
#include "tests/sharing/operations.h"

namespace baton::sharing {
namespace {

// Writes an operation. Anything written at every operation gives one or more;
// what is done once for a batch, such as taking fiber ids, stays well below.
constexpr double kSeldom = 0.5;

std::string Offenders(const Count& count) {
  std::string text = absl::StrCat("In ", count.operations, " operations, ",
                                  count.lines.size(), " lines were shared:\n");
  for (size_t i = 0; i < count.lines.size() && i < 8; ++i) {
    const SharedLine& line = count.lines[i];
    absl::StrAppend(&text, line.writes, " writes by ", line.writers, " of the ",
                    line.users, " slots that used it, from\n",
                    NameWriters(line));
  }
  return text;
}

void ExpectNoSharing(Count (*count_on)(int slots)) {
  const Count few = count_on(4);
  const Count many = count_on(64);
  std::printf("Shared writes, each: %.2f on 4 slots, %.2f on 64.\n",
              few.WritesEach(), many.WritesEach());
  for (const auto& [slots, count] : {std::pair(4, &few), {64, &many}}) {
    EXPECT_GE(count->slots, slots * 3 / 4);
    EXPECT_LT(count->WritesEach(slots * 3 / 4), kSeldom) << Offenders(*count);
  }
  EXPECT_LT(many.WritesEach(), few.WritesEach() + kSeldom) << Offenders(many);
}

TEST(Sharing, IsSeenAndItsWriterNamed) {
  const Count count = CountAdditions(4);
  ASSERT_FALSE(count.lines.empty());
  EXPECT_GT(count.WritesEach(4), kSeldom);
  EXPECT_EQ(count.lines[0].writers, 4);
  EXPECT_THAT(Offenders(count), testing::HasSubstr("operations.cc"));
}

TEST(Sharing, OfARequest) { ExpectNoSharing(CountRequests); }
TEST(Sharing, OfASpawnAndJoin) { ExpectNoSharing(CountSpawnAndJoin); }
TEST(Sharing, OfAnExecutorTask) { ExpectNoSharing(CountExecutorTasks); }
TEST(Sharing, OfATimer) { ExpectNoSharing(CountTimers); }

}  // namespace
}  // namespace baton::sharing
