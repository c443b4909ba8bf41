#include "repairs/ranges.h"

#include <cmath>

#include "formats/elements.h"

namespace narrowcast::repairs {
namespace {

// On new samples, peaks have been seen 1.4 times as high as calibration's, and 54 times after Exp.
constexpr double kHeadroom = 2;
constexpr double kExponentialHeadroom = 64;
// Where a repair is free to choose, it leaves more.
constexpr double kChosenHeadroom = 4;

}  // namespace

Ranges::Ranges(DType narrow, const ir::Module& module, const analysis::Calibration& calibration)
    : calibration_(calibration),
      calibrated_(static_cast<ir::ValueId>(module.values.size())),
      highest_(limits_of(narrow).highest),
      smallest_normal_(narrow == DType::kF16 ? 0x1p-14 : 0x1p-126),
      smallest_(narrow == DType::kF16 ? 0x1p-24 : 0x1p-133) {}

const analysis::Statistics& Ranges::operator[](ir::ValueId value) const {
  static const analysis::Statistics unseen;
  return value != ir::kAbsent && value < calibrated_ ? calibration_[value] : unseen;
}

bool Ranges::has_room_for(double peak) const { return peak * kHeadroom <= highest_; }

bool Ranges::fits_exponential(ir::ValueId value) const {
  return peak(value) * kExponentialHeadroom <= highest_;
}

bool Ranges::holds(double constant) const {
  constexpr double kFewestSteps = 16;
  const double size = std::abs(constant);
  return size == 0 || (size >= kFewestSteps * smallest_ && size <= highest_);
}

bool Ranges::loses(double constant) const {
  return constant != 0 && std::abs(constant) <= smallest_ / 2;
}

double Ranges::scale_for(double peak, int times) const {
  return std::exp2(std::floor(std::log2(highest_ / kChosenHeadroom / peak) / times));
}

}  // namespace narrowcast::repairs
