// What `baton stats` and `baton dump` read is another process's memory, and so
// may be anything. Here it is a file that this process maps as if it were code.

#ifndef BATON_TESTS_FUZZ_FAKE_PROCESS_H_
#define BATON_TESTS_FUZZ_FAKE_PROCESS_H_

#include <string>
#include <string_view>

namespace baton::fuzz {

// The file of a program with one slot, and a waiting fiber that has a child.
std::string FakeProgram();

// Maps `image` where FakeProgram's pointers expect it, which is below every
// other file, in place of the last. Only the first page is kept.
void MapProgram(std::string_view image);

}  // namespace baton::fuzz

#endif  // BATON_TESTS_FUZZ_FAKE_PROCESS_H_
