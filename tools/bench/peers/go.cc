#include "tools/bench/peers/go.h"

#include <utility>

#include "tools/bench/harness/go_program.h"

namespace baton::bench {

Row GoRow(std::vector<std::string> arguments, std::string name) {
  static GoProgram program(
#include "tools/bench/peers/peer.go.inc"
  );
  return program.MakeRow(std::move(name), std::move(arguments));
}

}  // namespace baton::bench
