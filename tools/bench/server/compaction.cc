#include "tools/bench/server/compaction.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "tools/bench/harness/suite.h"
#include "tools/serve/job.h"

namespace baton::bench {

absl::StatusOr<int> OpenCompactionFile() {
  const int file = open("/var/tmp", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
  if (file < 0) return Skip("cannot make a file in /var/tmp");
  return file;
}

void Compact(int file) {
  const std::vector<char> data(kCompactionBytes);
  do {
    serve::RunJob({.cpu_us = kCompactionMicros});
  } while (write(file, data.data(), data.size()) > 0 && fsync(file) == 0);
  std::perror("baton bench: compaction");
  std::_Exit(EXIT_FAILURE);
}

double CompactionRounds(int file) {
  struct stat status {};
  fstat(file, &status);
  return static_cast<double>(status.st_size) / kCompactionBytes;
}

}  // namespace baton::bench
