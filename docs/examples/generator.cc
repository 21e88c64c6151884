// A generator: recursive code hands out values one at a time through a
// rendezvous channel, and stops when its consumer loses interest.

#include <iostream>
#include <string>
#include <vector>

#include "baton/baton.h"

namespace {

// Sends the moves that solve the Tower of Hanoi. False once cancelled.
bool Hanoi(int disks, char from, char to, char spare,
           baton::Channel<std::string>& moves) {
  return disks == 0 || (Hanoi(disks - 1, from, spare, to, moves) &&
                        moves.Send(std::string{from, to}).ok() &&
                        Hanoi(disks - 1, spare, to, from, moves));
}

std::vector<std::string> FirstMoves(int disks, size_t count) {
  baton::Channel<std::string> moves(0);
  baton::Fiber<> generator = baton::Spawn([&] {
    Hanoi(disks, 'A', 'C', 'B', moves);
    moves.Close();
  });

  std::vector<std::string> first;
  for (const std::string& move : moves) {
    first.push_back(move);
    if (first.size() == count) break;
  }
  return first;  // ~Fiber cancels the generator and waits for it.
}

}  // namespace

int main() {
  // 64 disks would take 2^64 - 1 moves.
  const std::vector<std::string> moves = FirstMoves(64, 4);
  for (const std::string& move : moves) std::cout << move << '\n';
  const std::vector<std::string> expected = {"AB", "AC", "BC", "AB"};
  return moves == expected && FirstMoves(3, 100).size() == 7 ? 0 : 1;
}
