#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <string>

#include "absl/strings/str_cat.h"
#include "tools/bench/peers/libraries.h"
#include "tools/bench/peers/tbb_module.h"

namespace baton::bench {
namespace {

constexpr unsigned char kModuleBytes[] = {
#include "tools/bench/peers/tbb_module.inc"
};

// Each sample is a process of its own, so nothing is ever closed.
template <class Measure>
absl::StatusOr<Sample> WithTbb(Measure measure) {
  const int file = memfd_create("tbb_module.so", MFD_CLOEXEC);
  if (file < 0 ||
      write(file, kModuleBytes, sizeof(kModuleBytes)) != sizeof(kModuleBytes)) {
    return Skip(absl::StrCat("cannot load TBB: ", std::strerror(errno)));
  }
  void* const module =
      dlopen(absl::StrCat("/proc/self/fd/", file).c_str(), RTLD_NOW);
  if (module == nullptr) {
    return Skip(absl::StrCat("cannot load TBB: ", dlerror()));
  }
  const auto& tbb = *static_cast<const TbbModule*>(dlsym(module, "kTbbModule"));
  tbb.start_threads();
  return measure(tbb);
}

}  // namespace

absl::StatusOr<Sample> TbbBatch(const Batch& batch) {
  return WithTbb([&](const TbbModule& tbb) {
    return batch.Measure([&] { tbb.run_batch(batch, &Batch::RunLongTask); });
  });
}

absl::StatusOr<Sample> TbbSkynet(int64_t leaves) {
  return WithTbb([&](const TbbModule& tbb) {
    return MeasureSkynet(leaves, [&] { return tbb.skynet(0, leaves); });
  });
}

absl::StatusOr<Sample> TbbLoop(Loop loop) {
  return WithTbb([&](const TbbModule& tbb) {
    return loop.Measure([&] { tbb.run_loop(loop, &Loop::Iterate); });
  });
}

}  // namespace baton::bench
