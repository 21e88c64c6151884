// Runs each model as a test. Given --mutant=MODEL, it runs only that one and
// passes if the model fails.

#include <cstdio>
#include <string>
#include <string_view>

#include "gtest/gtest.h"
#include "tests/model/checker.h"

namespace baton::model {
namespace {

class ModelTest : public testing::Test {
 public:
  ModelTest(const Model& model, bool mutant) : model_(model), mutant_(mutant) {}

  void TestBody() override {
    const Verdict verdict = Explore(model_);
    std::printf("%s executions, %s\n",
                std::to_string(verdict.executions).c_str(),
                model_.preemptions == kUnbounded
                    ? "with no bound"
                    : ("with up to " + std::to_string(model_.preemptions) +
                       " preemptions")
                          .c_str());
    if (!mutant_) {
      EXPECT_TRUE(verdict.passed) << verdict.trace;
      return;
    }
    EXPECT_FALSE(verdict.passed) << "the model missed the planted fault";
    std::puts(verdict.trace.substr(0, verdict.trace.find('\n')).c_str());
  }

 private:
  const Model& model_;
  const bool mutant_;
};

}  // namespace
}  // namespace baton::model

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  constexpr std::string_view kFlag = "--mutant=";
  const bool mutant = argc > 1 && std::string_view(argv[1]).starts_with(kFlag);
  int registered = 0;
  for (const baton::model::Model& model : baton::model::Models()) {
    if (mutant && std::string_view(argv[1] + kFlag.size()) != model.name) {
      continue;
    }
    testing::RegisterTest(model.suite, model.name, nullptr, nullptr, __FILE__,
                          __LINE__, [&model, mutant]() -> testing::Test* {
                            return new baton::model::ModelTest(model, mutant);
                          });
    ++registered;
  }
  if (registered == 0) std::fputs("there is no such model\n", stderr);
  return RUN_ALL_TESTS() != 0 || registered == 0 ? 1 : 0;
}
