#include <cstdio>

#include "baton/baton.h"

int main() {
  baton::Channel<int> squares(4);
  baton::Fiber<> producer = baton::Spawn([&] {
    for (int i = 1; i <= 10 && squares.Send(i * i).ok(); ++i) {
    }
    squares.Close();
  });
  baton::Fiber<int> consumer = baton::Spawn([&] {
    int sum = 0;
    for (int square : squares) sum += square;
    return sum;
  });
  const int sum = consumer.Join();
  std::printf("%d\n", sum);
  return sum == 385 ? 0 : 1;
}
