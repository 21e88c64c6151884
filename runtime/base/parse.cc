#include "runtime/base/parse.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"

namespace baton::internal {
namespace {

struct Unit {
  std::string_view spellings;  // Each between spaces.
  long double scale;
};

constexpr Unit kTimeUnits[] = {
    {" ns nsec nsecs nanos nanosecond nanoseconds ", 1},
    // The micro sign, then the Greek letter.
    {" us \u00b5s \u03bcs usec usecs micros microsecond microseconds ", 1e3},
    {" ms msec msecs millis millisecond milliseconds ", 1e6},
    {" s sec secs second seconds ", 1e9},
    {" m min mins minute minutes ", 60e9},
    {" h hr hrs hour hours ", 3600e9},
    {" d day days ", 86400e9},
};

constexpr Unit kSizeUnits[] = {
    {" b byte bytes ", 1},     {" k kb ki kib ", 0x1p10},
    {" m mb mi mib ", 0x1p20}, {" g gb gi gib ", 0x1p30},
    {" t tb ti tib ", 0x1p40},
};

constexpr std::string_view kBlanks = " \t\r\n";
constexpr std::string_view kDigits = "0123456789";

// Removes and returns the first `size` bytes, or all.
std::string_view TakePrefix(std::string_view& text, size_t size) {
  const std::string_view prefix = text.substr(0, size);
  text.remove_prefix(prefix.size());
  return prefix;
}

std::string_view TakeAll(std::string_view& text, std::string_view characters) {
  return TakePrefix(text, text.find_first_not_of(characters));
}

bool TakeOne(std::string_view& text, std::string_view characters) {
  return text.find_first_of(characters) == 0 && !TakePrefix(text, 1).empty();
}

// Takes a decimal number and the spaces after it. Not strtod, which follows the
// locale and accepts "nan" and hexadecimal.
std::optional<long double> TakeNumber(std::string_view& text) {
  TakeOne(text, "+");
  const std::string_view whole = TakeAll(text, kDigits);
  std::string digits(whole);
  // A comma groups thousands where it can, and otherwise is a decimal point.
  while (!whole.empty() && whole.size() <= 3 && !whole.starts_with('0') &&
         text.find_first_of(",_") == 0 &&
         std::min(text.find_first_not_of(kDigits, 1), text.size()) == 4) {
    digits += TakePrefix(text, 4).substr(1);
  }
  const std::string_view fraction =
      TakeOne(text, ".,") ? TakeAll(text, kDigits) : "";
  digits += fraction;
  if (digits.empty() || digits.size() > 40 || text.starts_with('.')) {
    return std::nullopt;
  }
  TakeAll(text, kBlanks);
  long double value = 0;
  for (const char digit : digits) value = value * 10 + (digit - '0');
  for (size_t i = 0; i < fraction.size(); ++i) value /= 10;
  return value;
}

// Takes a unit and the spaces after it, and returns its scale.
std::optional<long double> TakeUnit(std::string_view& text,
                                    std::span<const Unit> units) {
  std::string word(1, ' ');
  word += TakePrefix(text, text.find_first_of("0123456789 \t\r\n"));
  word += ' ';
  TakeAll(text, kBlanks);
  for (const Unit& unit : units) {
    if (unit.spellings.find(word) != std::string_view::npos) return unit.scale;
  }
  return std::nullopt;
}

}  // namespace

std::string NormalizeSetting(std::string_view text) {
  constexpr std::string_view kWrapping = " \t\r\n\"'";
  // Editors and web pages add byte order marks and no-break spaces.
  std::string setting = absl::StrReplaceAll(
      std::string(text), {{"\ufeff", " "}, {"\u00a0", " "}, {"\u202f", " "}});
  setting.erase(setting.find_last_not_of(kWrapping) + 1);
  setting.erase(0, setting.find_first_not_of(kWrapping));
  absl::AsciiStrToLower(&setting);
  return setting;
}

std::optional<absl::Duration> ParseDuration(std::string_view text) {
  const std::string setting = NormalizeSetting(text);
  if (setting == "0") return absl::ZeroDuration();
  text = setting;
  long double nanos = 0;
  do {
    const std::optional<long double> number = TakeNumber(text);
    const std::optional<long double> scale = TakeUnit(text, kTimeUnits);
    if (!number || !scale) return std::nullopt;
    nanos += *number * *scale;
  } while (!text.empty());
  if (nanos > 290 * 365 * 86400e9L) return std::nullopt;
  // Zero often means "automatic", so nothing else may round to it.
  return absl::Nanoseconds(std::max<int64_t>(std::llround(nanos), nanos > 0));
}

std::optional<uint64_t> ParseSize(std::string_view text) {
  const std::string setting = NormalizeSetting(text);
  text = setting;
  const std::optional<long double> number = TakeNumber(text);
  const std::optional<long double> scale =
      text.empty() ? 1 : TakeUnit(text, kSizeUnits);
  if (!number || !scale || !text.empty()) return std::nullopt;
  const long double bytes = *number * *scale;
  if (bytes > 0x1p62L) return std::nullopt;
  return std::max<uint64_t>(std::llround(bytes), bytes > 0);
}

std::optional<int64_t> ParseWholeNumber(std::string_view text) {
  const std::string setting = NormalizeSetting(text);
  text = setting;
  // "10.000" is ten to some and ten thousand to others.
  if (text.size() > 4 && text[text.size() - 4] == '.') return std::nullopt;
  const std::optional<long double> number = TakeNumber(text);
  if (!number || !text.empty() || *number > 0x1p62L ||
      *number != std::floor(*number)) {
    return std::nullopt;
  }
  return static_cast<int64_t>(*number);
}

}  // namespace baton::internal
