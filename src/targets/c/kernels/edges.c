/* One of the model's inputs. The caller's has `planes` one after the other, which become channels.
 */
typedef struct {
  Tensor tensor;
  int planes;
  int pixels;
} Input;

/* Brings line `y` of an input into the arena. */
typedef void Reader(const void* input, int y);

/* Sets each code of line `y` to `code`, in which `i` is its place in the caller's input. */
#define FILL_LINE(layer, y, code)                                            \
  do {                                                                       \
    const int width = (layer).tensor.line / (layer).planes;                  \
    int8_t* codes = line_of(&(layer).tensor, y);                             \
    for (int x = 0; x < width; ++x) {                                        \
      UNROLLED for (int plane = 0; plane < (layer).planes; ++plane) {        \
        const int i = plane * (layer).pixels + (y) * width + x;              \
        store((layer).tensor.bits, codes, x * (layer).planes + plane, code); \
      }                                                                      \
    }                                                                        \
  } while (0)

/* NaN becomes the lowest code. */
INLINE int32_t quantize(const Tensor* tensor, float value, float step) {
  const int32_t highest = (1 << (tensor->bits - 1)) - 1;
  const float steps = value / step;
  if (!(steps > -65536.0F)) return -highest - 1;
  if (steps > 65536.0F) return highest;
  return clamp((int32_t)lrintf(steps) + tensor->zero_point, -highest - 1, highest);
}

/* Layers that work a few lines at a time take turns. Each makes a line every `period` ticks. */
#define AT_TICK(lag, period, lines, call)                                     \
  do {                                                                        \
    const int y = (tick - (lag)) / (period);                                  \
    if (tick >= (lag) && (tick - (lag)) % (period) == 0 && y < (lines)) call; \
  } while (0)
