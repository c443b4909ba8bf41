/* Each line is a row. */
typedef struct {
  Tensor input;
  Tensor output;
  /* exp(x) for x up to zero, and what scales a difference of codes to a place in that. */
  const int16_t* entries;
  int32_t place_multiplier;
  int place_shift;
  /* Makes room for the sum of a long row. */
  int entry_shift;
  /* 1 / m is about start - slope * m, and each step of Newton's method doubles its right bits. */
  int32_t start;
  int32_t slope;
  int steps;
  int32_t multiplier;
  Rounding rounding;
} Softmax;

INLINE int32_t exponential(const Softmax* layer, int32_t below_peak) {
  const int32_t place = scale(below_peak, layer->place_multiplier, layer->place_shift) + INT16_MAX;
  return interpolate(layer->entries, clamp(place, INT16_MIN, INT16_MAX)) >> layer->entry_shift;
}

KERNEL void softmax(const Softmax* layer, int y) {
  enum { POINT = 30 };
  const int bits = layer->input.bits;
  const int8_t* row = line_of(&layer->input, y);
  int8_t* codes = line_of(&layer->output, y);
  int32_t peak = INT16_MIN;
  for (int i = 0; i < layer->input.line; ++i)
    peak = load(bits, row, i) > peak ? load(bits, row, i) : peak;
  int32_t sum = 0;
  for (int i = 0; i < layer->input.line; ++i) sum += exponential(layer, load(bits, row, i) - peak);

  int up = 0;
  while (sum << up < 1 << POINT) ++up;
  int32_t inverse = layer->start - scale(sum << up, layer->slope, POINT);
  for (int step = 0; step < layer->steps; ++step)
    inverse += scale(inverse, (1 << POINT) - scale(sum << up, inverse, POINT), POINT);
  for (int i = 0; i < layer->input.line; ++i) {
    const int32_t share =
        scale(exponential(layer, load(bits, row, i) - peak) << up, inverse, POINT);
    store(layer->output.bits, codes, i,
          to_code(share, layer->multiplier, &layer->rounding, layer->output.zero_point));
  }
}
