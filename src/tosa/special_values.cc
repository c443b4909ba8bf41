#include "tosa/special_values.h"

#include <algorithm>
#include <cmath>

namespace narrowcast::tosa {
namespace {

struct SpecialResults {
  ir::Op op;
  // For minus and plus infinity, and for minus and plus zero.
  double of_infinity[2];
  double of_zero[2];
};

constexpr SpecialResults kSpecialResults[] = {
    {ir::Op::TosaABS, {INFINITY, INFINITY}, {0.0, 0.0}},
    {ir::Op::TosaCEIL, {-INFINITY, INFINITY}, {-0.0, 0.0}},
    {ir::Op::TosaCOS, {NAN, NAN}, {1, 1}},
    {ir::Op::TosaEXP, {0.0, INFINITY}, {1, 1}},
    {ir::Op::TosaFLOOR, {-INFINITY, INFINITY}, {-0.0, 0.0}},
    {ir::Op::TosaLOG, {NAN, INFINITY}, {-INFINITY, -INFINITY}},
    {ir::Op::TosaNEGATE, {INFINITY, -INFINITY}, {0.0, -0.0}},
    {ir::Op::TosaRECIPROCAL, {-0.0, 0.0}, {-INFINITY, INFINITY}},
    {ir::Op::TosaRSQRT, {NAN, 0.0}, {-INFINITY, INFINITY}},
    {ir::Op::TosaSIGMOID, {0.0, 1}, {0.5, 0.5}},
    {ir::Op::TosaSIN, {NAN, NAN}, {-0.0, 0.0}},
    {ir::Op::TosaTANH, {-1, 1}, {-0.0, 0.0}},
};

}  // namespace

std::optional<double> special_result(ir::Op op, double x) {
  if (x != 0 && !std::isinf(x)) return std::nullopt;
  const auto* row = std::ranges::find(kSpecialResults, op, &SpecialResults::op);
  if (row == std::end(kSpecialResults)) return std::nullopt;
  return (x == 0 ? row->of_zero : row->of_infinity)[std::signbit(x) ? 0 : 1];
}

}  // namespace narrowcast::tosa
