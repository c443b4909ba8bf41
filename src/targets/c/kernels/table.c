typedef struct {
  Tensor input;
  Tensor output;
  /* For 8-bit codes, the result for each. */
  const void* entries;
  Rounding rounding;
} Table;

KERNEL void table(const Table* layer, int y) {
  const int8_t* input = line_of(&layer->input, y);
  int8_t* codes = line_of(&layer->output, y);
  for (int i = 0; i < layer->output.line; ++i) {
    const int32_t code = load(layer->input.bits, input, i);
    store(layer->output.bits, codes, i,
          layer->input.bits == 8 ? load(layer->output.bits, layer->entries, code + 128)
                                 : to_code(interpolate((const int16_t*)layer->entries, code), 1,
                                           &layer->rounding, layer->output.zero_point));
  }
}
