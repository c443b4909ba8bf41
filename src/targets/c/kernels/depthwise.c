/* Four channels at a time. Their weights are stored in 16 bits, tap by tap. */
typedef struct {
  Tensor input;
  Tensor output;
  Window window;
  int channels;
  const int16_t* weights;
  const Channel* by_channel;
  Rounding rounding;
  /* Room for the pixel that stands for padding. */
  int8_t* padding;
} Depthwise;

#define LOAD_FOUR_WEIGHTS "ldrd %[w01], %[w23], [%[weights]], #8\n"
#define TAP_REGISTERS                                                                  \
  [weights] "+r"(weights), [s0] "+r"(sums[0]), [s1] "+r"(sums[1]), [s2] "+r"(sums[2]), \
      [s3] "+r"(sums[3]), [a] "=&r"(a), [b] "=&r"(b), [w01] "=&r"(w01), [w23] "=&r"(w23)

/* Returns the next weights. */
INLINE const int16_t* add_tap(int bits, const int8_t* pixel, int offset, const int16_t* weights,
                              int32_t* sums) {
#if HAS_DSP && defined(__OPTIMIZE__)
  int32_t a, b, w01, w23;
  if (bits == 8) {
    __asm__ volatile("ldr %[a], [%[pixel], %[offset]]\n" LOAD_FOUR_WEIGHTS
                     "sxtb16 %[b], %[a], ror #8\n"
                     "sxtb16 %[a], %[a]\n"
                     "smlabb %[s0], %[a], %[w01], %[s0]\n"
                     "smlabt %[s1], %[b], %[w01], %[s1]\n"
                     "smlatb %[s2], %[a], %[w23], %[s2]\n"
                     "smlatt %[s3], %[b], %[w23], %[s3]"
                     : TAP_REGISTERS
                     : [pixel] "r"(pixel), [offset] "r"(offset)
                     : "memory");
  } else {
    __asm__ volatile(
        "ldr %[a], [%[codes]]\n"
        "ldr %[b], [%[codes], #4]\n" LOAD_FOUR_WEIGHTS
        "smlabb %[s0], %[a], %[w01], %[s0]\n"
        "smlatt %[s1], %[a], %[w01], %[s1]\n"
        "smlabb %[s2], %[b], %[w23], %[s2]\n"
        "smlatt %[s3], %[b], %[w23], %[s3]"
        : TAP_REGISTERS
        : [codes] "r"(pixel + offset)
        : "memory");
  }
  return weights;
#else
  UNROLLED for (int i = 0; i < 4; ++i) sums[i] += load(bits, pixel + offset, i) * weights[i];
  return weights + 4;
#endif
}

INLINE void find_taps(const Depthwise* layer, int y, int x, const int8_t** taps) {
  const Window* window = &layer->window;
  const int pixel_bytes = layer->channels * (layer->input.bits / 8);
  UNROLLED for (int row = 0; row < window->kernel[0]; ++row) {
    const int from_y = tap_place(window, 0, y, row);
    UNROLLED for (int tap = 0; tap < window->kernel[1]; ++tap) {
      const int from_x = tap_place(window, 1, x, tap);
      taps[row * window->kernel[1] + tap] =
          is_inside(window, 0, from_y) && is_inside(window, 1, from_x)
              ? line_of(&layer->input, from_y) + from_x * pixel_bytes
              : layer->padding;
    }
  }
}

/* `taps` is room for a pointer to each tap's pixel. */
KERNEL void depthwise(const Depthwise* layer, int y, const int8_t** taps) {
  const Window* window = &layer->window;
  const int bits = layer->input.bits;
  if (is_padded(window, 0) || is_padded(window, 1)) {
    for (int c = 0; c < layer->channels; ++c)
      store(bits, layer->padding, c, layer->input.zero_point);
  }
  for (int x = 0; x < window->output[1]; ++x) {
    int8_t* codes = line_of(&layer->output, y) + x * layer->channels * (layer->output.bits / 8);
    const int16_t* weights = layer->weights;
    find_taps(layer, y, x, taps);
    for (int c = 0; c < layer->channels; c += 4) {
      const Channel* four = layer->by_channel + c;
      int32_t sums[4] = {four[0].bias, four[1].bias, four[2].bias, four[3].bias};
      UNROLLED for (int tap = 0; tap < window->kernel[0] * window->kernel[1]; ++tap) {
        weights = add_tap(bits, taps[tap], c * (bits / 8), weights, sums);
      }
      UNROLLED for (int i = 0; i < 4; ++i) {
        if (layer->channels % 4 != 0 && c + i == layer->channels) break;
        store(layer->output.bits, codes, c + i,
              to_code(sums[i], four[i].multiplier, &layer->rounding, layer->output.zero_point));
      }
    }
  }
}
