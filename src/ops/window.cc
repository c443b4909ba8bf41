#include "ops/window.h"

#include "base/arithmetic.h"
#include "base/errors.h"

namespace narrowcast::ops {
namespace {

Dims bounded(const Dims& values, std::string_view name, int64_t count, int64_t least) {
  constexpr int64_t kLargest = int64_t{1} << 24;
  if (values.size() != count) fail("expected {} {}, but got {}", count, name, values.size());
  for (const int64_t value : values) {
    if (value < least || value > kLargest) fail("{} cannot hold {}", name, value);
  }
  return values;
}

Dims read(const ir::Attributes& attributes, std::string_view name, int64_t count, int64_t least) {
  return bounded(attributes.dims(name, Dims::filled(count, least)), name, count, least);
}

Window read_window(const ir::Attributes& attributes, const Dims& input, const Dims& kernel) {
  const int64_t rank = input.size();
  const Dims pads = read(attributes, "pads", 2 * rank, 0);
  return {.input = input,
          .kernel = bounded(kernel, "kernel sizes", rank, 1),
          .strides = read(attributes, "strides", rank, 1),
          .dilations = read(attributes, "dilations", rank, 1),
          .before = pads.slice(0, rank),
          .after = pads.from(rank),
          .output = input};
}

enum class AutoPad : uint8_t { kNone, kSameUpper, kSameLower };

AutoPad auto_pad(const ir::Attributes& attributes) {
  const std::string_view mode = attributes.text("auto_pad", "NOTSET");
  if (mode == "SAME_UPPER") return AutoPad::kSameUpper;
  if (mode == "SAME_LOWER") return AutoPad::kSameLower;
  if (mode != "NOTSET" && mode != "VALID" && !mode.empty()) {
    fail("auto_pad {} is not NOTSET, VALID, SAME_UPPER or SAME_LOWER", in_quotes(mode));
  }
  return AutoPad::kNone;
}

void share_padding(Window& w, int64_t axis, int64_t total, AutoPad mode) {
  total = std::max<int64_t>(total, 0);
  w.before[axis] = mode == AutoPad::kSameUpper ? total / 2 : total - (total / 2);
  w.after[axis] = total - w.before[axis];
}

}  // namespace

Window window(const ir::Attributes& attributes, const Dims& input, const Dims& kernel) {
  Window w = read_window(attributes, input, kernel);
  const AutoPad mode = auto_pad(attributes);
  const bool ceil_mode = attributes.flag("ceil_mode");
  for (int64_t axis = 0; axis < input.size(); ++axis) {
    if (input[axis] == kDynamic) continue;
    const int64_t stride = w.strides[axis];
    int64_t& output = w.output[axis];
    if (mode != AutoPad::kNone) {
      output = divide_up(input[axis], stride);
      share_padding(w, axis, w.reach(axis, output) - input[axis], mode);
      continue;
    }
    const int64_t room =
        input[axis] + w.before[axis] + w.after[axis] - w.reach(axis) + (ceil_mode ? stride - 1 : 0);
    if (room < 0) fail("kernel {} does not fit input {}", to_string(kernel), to_string(input));
    output = (room / stride) + 1;
    // ceil_mode adds no window that would start in the padding at the end.
    if (ceil_mode && (output - 1) * stride >= input[axis] + w.before[axis]) --output;
  }
  return w;
}

Window pool_window(const ir::Attributes& attributes, const Shape& input) {
  if (input.size() < 3) fail("expected at least 3 dimensions, but got {}", to_string(input));
  return window(attributes, input.from(2), attributes.dims("kernel_shape", {}));
}

Window transposed_window(const ir::Attributes& attributes, const Dims& input, const Dims& kernel) {
  Window w = read_window(attributes, input, kernel);
  const AutoPad mode = auto_pad(attributes);
  const Dims extra = read(attributes, "output_padding", input.size(), 0);
  const bool sized = attributes.has("output_shape");
  const Dims sizes = read(attributes, "output_shape", input.size(), 0);
  for (int64_t axis = 0; axis < input.size(); ++axis) {
    if (input[axis] == kDynamic) continue;
    const int64_t full = w.reach(axis, input[axis]) + extra[axis];
    if (sized || mode != AutoPad::kNone) {
      w.input[axis] = sized ? sizes[axis] : input[axis] * w.strides[axis];
      share_padding(w, axis, full - w.input[axis], mode);
    } else {
      w.input[axis] = full - w.before[axis] - w.after[axis];
    }
    if (w.input[axis] < 0) fail("the pads are larger than the output");
  }
  return w;
}

int64_t averaged_taps(const Window& window, const Dims& position, bool count_padding) {
  int64_t taps = 1;
  for (int64_t axis = 0; axis < position.size(); ++axis) {
    const int64_t first = count_padding ? -window.before[axis] : 0;
    const int64_t last = window.input[axis] + (count_padding ? window.after[axis] : 0);
    int64_t place = (position[axis] * window.strides[axis]) - window.before[axis];
    int64_t inside = 0;
    for (int64_t tap = 0; tap < window.kernel[axis]; ++tap, place += window.dilations[axis]) {
      if (place >= first && place < last) ++inside;
    }
    taps *= inside;
  }
  return taps;
}

}  // namespace narrowcast::ops
