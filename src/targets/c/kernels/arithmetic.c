typedef struct {
  Tensor first;
  Tensor second;
  Tensor output;
  /* If `period` is not zero, the second operand has so many codes, and each meets `run` in a row.
   */
  int period;
  int run;
  /* A product is scaled by `multiplier`. The terms of a sum have `factors`. */
  int multiplies;
  int32_t multiplier;
  int32_t factors[2];
  Rounding rounding;
} Arithmetic;

INLINE int32_t combine(const Arithmetic* layer, int32_t a, int32_t b) {
  const int shift = layer->rounding.shift;
  const int32_t zeros[2] = {layer->first.zero_point, layer->second.zero_point};
  if (layer->multiplies)
    return to_code((a - zeros[0]) * (b - zeros[1]), layer->multiplier, &layer->rounding,
                   layer->output.zero_point);
  const int32_t start =
      (1 << (shift - 1)) - zeros[0] * layer->factors[0] - zeros[1] * layer->factors[1];
  const int32_t sum = (start + a * layer->factors[0] + b * layer->factors[1]) >> shift;
  return clamp(sum + layer->output.zero_point, layer->rounding.low, layer->rounding.high);
}

KERNEL void arithmetic(const Arithmetic* layer, int y) {
  const int8_t* first = line_of(&layer->first, y);
  const int8_t* second = layer->period ? layer->second.data : line_of(&layer->second, y);
  int8_t* codes = line_of(&layer->output, y);
  for (int i = 0; i < layer->output.line; ++i) {
    const unsigned place = y * layer->output.line + i;
    const int other = layer->period ? (int)(place / layer->run % layer->period) : i;
    store(
        layer->output.bits, codes, i,
        combine(layer, load(layer->first.bits, first, i), load(layer->second.bits, second, other)));
  }
}
