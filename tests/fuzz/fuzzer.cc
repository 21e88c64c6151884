// Runs one target under libFuzzer, with its usual flags:
//
//   bazel run --config=fuzz //tests/fuzz:fuzzer -- --target=cgroup
//   -runs=1000000

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "tests/fuzz/targets.h"

namespace {

const baton::fuzz::Target* chosen = nullptr;

}  // namespace

extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

// libFuzzer leaves flags with two dashes alone.
int LLVMFuzzerInitialize(int* argc, char*** argv) {
  std::string names;
  for (const baton::fuzz::Target& target : baton::fuzz::Targets()) {
    names += " " + target.name;
    for (int i = 1; i < *argc; ++i) {
      if ((*argv)[i] == "--target=" + target.name) chosen = &target;
    }
  }
  if (chosen == nullptr) {
    std::fprintf(stderr, "--target= must be one of:%s\n", names.c_str());
    std::exit(2);
  }
  return 0;
}

// Now and then starts afresh from a seed, so no corpus is needed.
size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                               unsigned random) {
  if (random % 64 != 0) return LLVMFuzzerMutate(data, size, max_size);
  return chosen->seeds[random / 64 % chosen->seeds.size()].copy(
      reinterpret_cast<char*>(data), max_size);
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen->run({reinterpret_cast<const char*>(data), size});
  return 0;
}

}  // extern "C"
