// The SVG elements that plots are made of.

#ifndef BATON_TOOLS_BENCH_OUTPUT_DRAWING_H_
#define BATON_TOOLS_BENCH_OUTPUT_DRAWING_H_

#include <array>
#include <cmath>
#include <string>
#include <string_view>

namespace baton::bench {

inline constexpr double kWidth = 800;
inline constexpr const char* kInk = "#1f2328";
inline constexpr const char* kRule = "#e1e4e8";
// Okabe and Ito's colours, which stay distinct to the colour-blind. The first
// is the baseline's.
inline constexpr std::array kColours = {"#0072b2", "#d55e00", "#009e73",
                                        "#e69f00", "#cc79a7", "#56b4e9",
                                        "#555555"};

// Maps one interval onto another.
struct Scale {
  double operator()(double value) const {
    return std::lerp(begin, end, (value - low) / (high - low));
  }

  double low, high, begin, end;
};

// Makes text safe inside an element or a quoted attribute, in XML and HTML.
std::string EscapeMarkup(std::string_view text);

std::string Document(std::string_view title, double height,
                     const std::string& body);

// `y` is the middle of the text.
std::string Text(double x, double y, std::string_view text, const char* anchor,
                 const std::string& attributes = "");

std::string Line(double x1, double y1, double x2, double y2,
                 const char* colour);

double LabelWidth(std::string_view text);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_OUTPUT_DRAWING_H_
