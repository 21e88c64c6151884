// A program that links baton and never spawns must link, and start nothing.

#include "baton/stats.h"

int main() { return baton::GetStats().threads_created == 0 ? 0 : 1; }
