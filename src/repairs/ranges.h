#pragma once

#include "analysis/calibration.h"

namespace narrowcast::repairs {

/// A calibration held against a narrow float's limits. A value that a repair has added since counts
/// as unreached and as fitting: each rule checks the values that it adds.
class Ranges {
 public:
  /// `calibration` is of `module` as it is now, and must outlive this.
  Ranges(DType narrow, const ir::Module& module, const analysis::Calibration& calibration);

  const analysis::Statistics& operator[](ir::ValueId value) const;
  bool reached(ir::ValueId value) const { return (*this)[value].reached; }
  double peak(ir::ValueId value) const { return (*this)[value].peak(); }

  /// True if values up to `peak` leave room for larger ones on new inputs.
  bool has_room_for(double peak) const;
  bool fits(ir::ValueId value) const { return has_room_for(peak(value)); }
  /// The same for the result of an Exp, which needs more room.
  bool fits_exponential(ir::ValueId value) const;
  /// True if `constant` neither overflows nor loses more than a few percent to underflow.
  bool holds(double constant) const;
  /// True if `constant` is not zero, but rounds to it.
  bool loses(double constant) const;

  /// The largest power of two by which values up to `peak`, which is positive, fit with room to
  /// spare once they are multiplied by it `times` times.
  double scale_for(double peak, int times = 1) const;

  double highest() const { return highest_; }
  double smallest_normal() const { return smallest_normal_; }

 private:
  const analysis::Calibration& calibration_;
  ir::ValueId calibrated_;
  double highest_;
  double smallest_normal_;
  double smallest_;
};

}  // namespace narrowcast::repairs
