/* Windows are copied out as 16-bit columns, one or two pixels at a time, and multiplied by two
 * filters at a time. Both come in quads: four inputs, of which the weights' middle two are swapped,
 * as that is how the processor widens bytes. */
typedef struct {
  Tensor input;
  Tensor output;
  Window window;
  int input_channels;
  int channels;
  /* The taps that are copied as one run, which is then filled up to whole quads. */
  int taps_in_run;
  const int8_t* weights;
  const Channel* by_channel;
  Rounding rounding;
  int16_t* columns;
} Convolution;

typedef struct {
  const int8_t* weights;
  const int16_t* columns;
  /* By pixel and filter. */
  int32_t sums[2][2];
} Tile;

INLINE void widen_quad(int bits, const int8_t* codes, int16_t* quad) {
#if HAS_DSP
  int32_t even, odd;
  if (bits == 8) {
    __asm__ volatile(
        "ldr %[even], %[codes]\n"
        "sxtb16 %[odd], %[even], ror #8\n"
        "sxtb16 %[even], %[even]\n"
        "strd %[even], %[odd], %[quad]"
        : [even] "=&r"(even), [odd] "=&r"(odd), [quad] "=Q"(*(int16_t (*)[4])quad)
        : [codes] "m"(*(const int8_t (*)[4])codes));
  } else {
    __builtin_memcpy(quad, codes, 8);
  }
#else
  quad[0] = (int16_t)load(bits, codes, 0);
  quad[1] = (int16_t)load(bits, codes, bits == 8 ? 2 : 1);
  quad[2] = (int16_t)load(bits, codes, bits == 8 ? 1 : 2);
  quad[3] = (int16_t)load(bits, codes, 3);
#endif
}

INLINE int quads_in_run(const Convolution* layer) {
  return (layer->taps_in_run * layer->input_channels + 3) / 4;
}

/* `x` is the run's first pixel in line `y`. Its quads go `step` apart. */
INLINE void copy_run(const Convolution* layer, int y, int x, int16_t* columns, int step) {
  const Window* window = &layer->window;
  const int bits = layer->input.bits;
  const int quads = quads_in_run(layer);
  const int has_line = is_inside(window, 0, y);
  if (has_line && is_inside(window, 1, x) && is_inside(window, 1, x + layer->taps_in_run - 1)) {
    const int8_t* codes = line_of(&layer->input, y) + x * layer->input_channels * (bits / 8);
    UNROLLED for (int i = 0; i < quads; ++i)
        widen_quad(bits, codes + i * bits / 2, columns + i * step);
    return;
  }
  for (int i = 0; i < quads; ++i) {
    UNROLLED for (int k = 0; k < 4; ++k) columns[i * step + k] = (int16_t)layer->input.zero_point;
  }
  if (!has_line || layer->taps_in_run == 1) return;
  for (int tap = 0; tap < layer->taps_in_run; ++tap) {
    if (!is_inside(window, 1, x + tap)) continue;
    for (int c = 0; c < layer->input_channels; ++c) {
      const unsigned i = tap * layer->input_channels + c;
      const unsigned k = bits == 8 ? (i & 1) * 2 + (i / 2 & 1) : i % 4;
      columns[i / 4 * step + k] =
          (int16_t)load(bits, line_of(&layer->input, y), x * layer->input_channels + (int)i);
    }
  }
}

#define WIDEN_WEIGHTS                   \
  "ldrd %[a], %[b], [%[weights]], #8\n" \
  "sxtb16 %[a_odd], %[a], ror #8\n"     \
  "sxtb16 %[a], %[a]\n"                 \
  "sxtb16 %[b_odd], %[b], ror #8\n"     \
  "sxtb16 %[b], %[b]\n"
#define ADD_PIXEL(first, second)                       \
  "ldrd %[x], %[x_odd], [%[columns]], #8\n"            \
  "smlad %[" #first "], %[x], %[a], %[" #first         \
  "]\n"                                                \
  "smlad %[" #second "], %[x], %[b], %[" #second       \
  "]\n"                                                \
  "smlad %[" #first "], %[x_odd], %[a_odd], %[" #first \
  "]\n"                                                \
  "smlad %[" #second "], %[x_odd], %[b_odd], %[" #second "]\n"
#define TILE_REGISTERS                                                                       \
  [weights] "+r"(tile->weights), [columns] "+r"(tile->columns), [s0] "+r"(tile->sums[0][0]), \
      [s1] "+r"(tile->sums[0][1]), [a] "=&r"(a), [b] "=&r"(b), [a_odd] "=&r"(a_odd),         \
      [b_odd] "=&r"(b_odd), [x] "=&r"(x), [x_odd] "=&r"(x_odd)

INLINE void add_quad(Tile* tile, int pixels) {
#if HAS_DSP && defined(__OPTIMIZE__)
  int32_t a, b, a_odd, b_odd, x, x_odd;
  if (pixels == 2) {
    __asm__ volatile(WIDEN_WEIGHTS ADD_PIXEL(s0, s1) ADD_PIXEL(s2, s3)
                     : TILE_REGISTERS, [s2] "+r"(tile->sums[1][0]), [s3] "+r"(tile->sums[1][1])
                     :
                     : "memory");
  } else {
    __asm__ volatile(WIDEN_WEIGHTS ADD_PIXEL(s0, s1) : TILE_REGISTERS : : "memory");
  }
#else
  UNROLLED for (int pixel = 0; pixel < pixels; ++pixel, tile->columns += 4) {
    UNROLLED for (int filter = 0; filter < 2; ++filter) {
      const int8_t* w = tile->weights + 4 * filter;
      const int16_t* x = tile->columns;
      tile->sums[pixel][filter] += w[0] * x[0] + w[2] * x[1] + w[1] * x[2] + w[3] * x[3];
    }
  }
  tile->weights += 8;
#endif
}

INLINE void convolve_pixels(const Convolution* layer, int y, int x, int pixels) {
  const Window* window = &layer->window;
  const int bits = layer->output.bits;
  const int quads =
      window->kernel[0] * window->kernel[1] / layer->taps_in_run * quads_in_run(layer);
  for (int pixel = 0; pixel < pixels; ++pixel) {
    int16_t* columns = layer->columns + 4 * pixel;
    for (int row = 0; row < window->kernel[0]; ++row) {
      for (int tap = 0; tap < window->kernel[1]; tap += layer->taps_in_run) {
        copy_run(layer, tap_place(window, 0, y, row), tap_place(window, 1, x + pixel, tap), columns,
                 4 * pixels);
        columns += 4 * pixels * quads_in_run(layer);
      }
    }
  }

  int8_t* codes = line_of(&layer->output, y) + x * layer->channels * (bits / 8);
  const Channel* const end = layer->by_channel + layer->channels;
  Tile tile;
  tile.weights = layer->weights;
  for (const Channel* pair = layer->by_channel; pair < end; pair += 2, codes += bits / 4) {
    tile.columns = layer->columns;
    tile.sums[0][0] = tile.sums[1][0] = pair[0].bias;
    tile.sums[0][1] = tile.sums[1][1] = pair[1].bias;
    UNROLLED for (int i = 0; i < quads % 4; ++i) add_quad(&tile, pixels);
    const int16_t* const last = layer->columns + 4 * pixels * quads;
    if (quads >= 4) {
      do {
        UNROLLED for (int i = 0; i < 4; ++i) add_quad(&tile, pixels);
      } while (quads >= 8 && tile.columns != last);
    }
    UNROLLED for (int filter = 0; filter < 2; ++filter) {
      if (layer->channels % 2 == 1 && pair + filter == end) break;
      const int32_t multiplier = pair[filter].multiplier;
      UNROLLED for (int pixel = 0; pixel < pixels; ++pixel) {
        store(bits, codes, pixel * layer->channels + filter,
              to_code(tile.sums[pixel][filter], multiplier, &layer->rounding,
                      layer->output.zero_point));
      }
    }
  }
}

KERNEL void convolution(const Convolution* layer, int y) {
  const int width = layer->window.output[1];
  for (int x = 0; x + 1 < width; x += 2) convolve_pixels(layer, y, x, 2);
  if (width % 2 == 1) convolve_pixels(layer, y, width - 1, 1);
}
