// Durations and sizes as people write them. Case and surrounding spaces do not
// matter, nor do spaces between a number and its unit.

#ifndef BATON_RUNTIME_BASE_PARSE_H_
#define BATON_RUNTIME_BASE_PARSE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace baton::internal {

// "500us", "0.5 ms", "20µs", "2 seconds", "1h30m". Only 0 needs no unit.
// Nothing if it is negative or longer than 290 years.
std::optional<absl::Duration> ParseDuration(std::string_view text);

// "65536", "256k", "1.5 MB", "1MiB". Every unit is a power of 1,024. Nothing if
// it is negative or over 2^62.
std::optional<uint64_t> ParseSize(std::string_view text);

// "8", "+8", "10,000", "10_000". Nothing if it is negative or over 2^62.
std::optional<int64_t> ParseWholeNumber(std::string_view text);

// `text` in lower case, without the spaces or quotes around it.
std::string NormalizeSetting(std::string_view text);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_BASE_PARSE_H_
