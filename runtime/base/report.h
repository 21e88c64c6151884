#ifndef BATON_RUNTIME_BASE_REPORT_H_
#define BATON_RUNTIME_BASE_REPORT_H_

namespace baton::internal {

// Writes one line to standard error: "baton: ", `message`, and `users_text` in
// quotes unless it is null, with its control characters escaped. Takes no lock
// and is async-signal-safe.
void Report(const char* message, const char* users_text = nullptr);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_BASE_REPORT_H_
