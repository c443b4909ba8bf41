typedef struct {
  Tensor input;
  Tensor output;
  Window window;
  int channels;
  /* Otherwise it takes the sum, and scales that. */
  int takes_largest;
  int32_t multiplier;
  Rounding rounding;
} Pool;

INLINE int32_t pool_one(const Pool* layer, int y, int x, int channel) {
  const Window* window = &layer->window;
  int32_t total = layer->takes_largest ? INT16_MIN : 0;
  for (int row = 0; row < window->kernel[0]; ++row) {
    const int from_y = tap_place(window, 0, y, row);
    if (!is_inside(window, 0, from_y)) continue;
    const int8_t* line = line_of(&layer->input, from_y);
    UNROLLED for (int tap = 0; tap < window->kernel[1]; ++tap) {
      const int from_x = tap_place(window, 1, x, tap);
      if (!is_inside(window, 1, from_x)) continue;
      const int32_t code = load(layer->input.bits, line, from_x * layer->channels + channel);
      total = !layer->takes_largest ? total + code - layer->input.zero_point
              : code > total        ? code
                                    : total;
    }
  }
  if (layer->takes_largest) return total;
  return to_code(total, layer->multiplier, &layer->rounding, layer->output.zero_point);
}

KERNEL void pool(const Pool* layer, int y) {
  int8_t* codes = line_of(&layer->output, y);
  for (int x = 0; x < layer->window.output[1]; ++x) {
    for (int c = 0; c < layer->channels; ++c)
      store(layer->output.bits, codes, x * layer->channels + c, pool_one(layer, y, x, c));
  }
}
