// Runs every fuzz target on the same few thousand mutations of its seeds.

#include <random>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tests/fuzz/targets.h"

namespace baton::fuzz {
namespace {

void Mutate(std::string& input, const std::string& other,
            std::mt19937& random) {
  const size_t at = random() % (input.size() + 1);
  const size_t span = random() % 9;
  switch (random() % 6) {
    case 0:
      input.replace(at, 1, 1, static_cast<char>(random()));
      break;
    case 1:
      input.replace(at, span, span, "\0\x7f\xff"[random() % 3]);
      break;
    case 2:
      input.insert(at, 3 * span, '9');
      break;
    case 3:
      input.insert(at, other, random() % other.size(), span);
      break;
    case 4:
      input.erase(at, span);
      break;
    default:
      input.resize(at);
  }
}

class Fuzz : public testing::TestWithParam<size_t> {};

TEST_P(Fuzz, KeepsItsPromises) {
  const Target& target = Targets()[GetParam()];
  for (const std::string& seed : target.seeds) {
    EXPECT_TRUE(target.run(seed)) << testing::PrintToString(seed);
  }
  constexpr int kInputs = 2000;
  std::mt19937 random(1);
  const auto any_seed = [&] {
    return target.seeds[random() % target.seeds.size()];
  };
  int accepted = 0;
  for (int i = 0; i < kInputs; ++i) {
    std::string input = any_seed();
    for (int j = 0; j <= i % 4; ++j) Mutate(input, any_seed(), random);
    // With no terminator behind it, a sanitizer sees a read past the end.
    const std::vector<char> exact(input.begin(), input.end());
    if (target.run({exact.data(), exact.size()})) ++accepted;
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kInputs);
}

INSTANTIATE_TEST_SUITE_P(Parsers, Fuzz,
                         testing::Range<size_t>(0, Targets().size()),
                         [](const auto& each) {
                           return Targets()[each.param].name;
                         });

}  // namespace
}  // namespace baton::fuzz
