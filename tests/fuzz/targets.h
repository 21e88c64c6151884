// Every parser that baton wrote, as a fuzz target. The same targets serve
// libFuzzer (fuzzer.cc) and a quick, repeatable test (seeded_test.cc).

#ifndef BATON_TESTS_FUZZ_TARGETS_H_
#define BATON_TESTS_FUZZ_TARGETS_H_

#include <string>
#include <string_view>
#include <vector>

namespace baton::fuzz {

struct Target {
  std::string name;
  // Aborts if a promise is broken. Returns whether the input was accepted.
  bool (*run)(std::string_view input);
  // Accepted inputs, to mutate.
  std::vector<std::string> seeds;
};

const std::vector<Target>& Targets();

}  // namespace baton::fuzz

#endif  // BATON_TESTS_FUZZ_TARGETS_H_
