/* The kernels take each layer as a constant. They are inlined, so that the compiler specialises
 * them to its shapes, unless it is asked for small code (-Os). */
#if defined(__GNUC__)
#define INLINE static inline __attribute__((always_inline, unused))
#define ALIGNED __attribute__((aligned(4)))
#else
#define INLINE static inline
#define ALIGNED
#endif

/* GCC 12 can rewrite a loop over the arena so that it seems to use a null pointer, and then drops
 * each call of its function. So no function's callers may reason about it. */
#if defined(__GNUC__) && __GNUC__ >= 8
#define OPAQUE __attribute__((noipa))
#elif defined(__GNUC__)
#define OPAQUE __attribute__((noinline))
#else
#define OPAQUE
#endif

#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__)
#define KERNEL INLINE
#define UNROLLED _Pragma("GCC unroll 9")
#else
#define KERNEL static OPAQUE
#define UNROLLED
#endif

/* Cortex-M4, M7, M33 and later multiply two pairs of 16-bit numbers in one instruction. */
#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_SIMD32) && \
    defined(__ARM_FEATURE_UNALIGNED) && !defined(__ARM_BIG_ENDIAN)
#include <arm_acle.h>
#define HAS_DSP 1
#else
#define HAS_DSP 0
#endif

typedef char int_has_32_bits_and_shifts_keep_the_sign[sizeof(int) >= 4 && (-2 >> 1) == -1 ? 1 : -1];

typedef struct {
  int8_t* data;
  int bits;
  int zero_point;
  /* The codes in a line. */
  int line;
  /* If it is not zero, only so many of the latest lines are kept, in a ring. */
  int lines_kept;
} Tensor;

/* From a sum to a code: (sum * multiplier + 2^(shift - 1)) >> shift, plus the zero point, clamped.
 */
typedef struct {
  int shift;
  int low;
  int high;
} Rounding;

INLINE int8_t* line_of(const Tensor* tensor, int y) {
  const unsigned place = tensor->lines_kept ? (unsigned)y % tensor->lines_kept : (unsigned)y;
  return tensor->data + place * tensor->line * (tensor->bits / 8);
}

INLINE int32_t load(int bits, const void* codes, int i) {
  return bits == 8 ? ((const int8_t*)codes)[i] : ((const int16_t*)codes)[i];
}

INLINE void store(int bits, void* codes, int i, int32_t code) {
  if (bits == 8) {
    ((int8_t*)codes)[i] = (int8_t)code;
  } else {
    ((int16_t*)codes)[i] = (int16_t)code;
  }
}

INLINE int32_t clamp(int32_t x, int32_t low, int32_t high) {
#if HAS_DSP
  if (low == INT8_MIN && high == INT8_MAX) return __ssat(x, 8);
  if (low == INT16_MIN && high == INT16_MAX) return __ssat(x, 16);
  if (low == 0 && high == INT16_MAX) return (int32_t)__usat(x, 15);
#endif
  return x < low ? low : x > high ? high : x;
}

INLINE int32_t scale(int32_t x, int32_t multiplier, int shift) {
  return (int32_t)(((int64_t)x * multiplier + ((int64_t)1 << (shift - 1))) >> shift);
}

INLINE int32_t to_code(int32_t sum, int32_t multiplier, const Rounding* rounding,
                       int32_t zero_point) {
#if HAS_DSP
  if (rounding->shift == 32) {
    __asm__("smmlar %0, %0, %1, %2" : "+r"(sum) : "r"(multiplier), "r"(zero_point));
    return clamp(sum, rounding->low, rounding->high);
  }
#endif
  return clamp(scale(sum, multiplier, rounding->shift) + zero_point, rounding->low, rounding->high);
}
