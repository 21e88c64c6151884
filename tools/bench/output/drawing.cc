#include "tools/bench/output/drawing.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tools/bench/output/text.h"

namespace baton::bench {

std::string EscapeMarkup(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos) {
      absl::StrAppend(&escaped, "&#", int{c}, ";");
    } else {
      escaped += absl::ascii_iscntrl(static_cast<unsigned char>(c)) ? ' ' : c;
    }
  }
  return escaped;
}

// The white ground keeps the plot legible on a dark page.
std::string Document(std::string_view title, double height,
                     const std::string& body) {
  return absl::StrFormat(
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %g %g' width='%g' "
      "height='%g' role='img' font-family='system-ui,sans-serif' "
      "font-size='13' fill='%s'>\n<title>%s</title>\n"
      "<rect width='100%%' height='100%%' fill='#fff'/>\n%s</svg>\n",
      kWidth, height, kWidth, height, kInk, EscapeMarkup(title), body);
}

std::string Text(double x, double y, std::string_view text, const char* anchor,
                 const std::string& attributes) {
  return absl::StrFormat(
      "<text x='%.1f' y='%.1f' dy='.35em' text-anchor='%s'%s>%s</text>\n", x, y,
      anchor, attributes, EscapeMarkup(text));
}

std::string Line(double x1, double y1, double x2, double y2,
                 const char* colour) {
  return absl::StrFormat("<path d='M%.1f %.1fL%.1f %.1f' stroke='%s'/>\n", x1,
                         y1, x2, y2, colour);
}

double LabelWidth(std::string_view text) {
  constexpr double kCharWidth = 7.2;  // Generous for 13px sans-serif.
  return std::min(static_cast<double>(TextWidth(text)) * kCharWidth, 320.0);
}

}  // namespace baton::bench
