/* Each pair is for the lines and then for the pixels of a line. Channels are innermost. */
typedef struct {
  int input[2];
  int output[2];
  int kernel[2];
  int stride[2];
  int dilation[2];
  /* Before the first line or pixel. */
  int padding[2];
} Window;

INLINE int tap_place(const Window* w, int axis, int output, int tap) {
  return output * w->stride[axis] + tap * w->dilation[axis] - w->padding[axis];
}

INLINE int is_padded(const Window* w, int axis) {
  return w->padding[axis] > 0 ||
         tap_place(w, axis, w->output[axis] - 1, w->kernel[axis] - 1) >= w->input[axis];
}

INLINE int is_inside(const Window* w, int axis, int place) {
  return !is_padded(w, axis) || (unsigned)place < (unsigned)w->input[axis];
}

/* The bias includes what the input's zero point adds to a sum. */
typedef struct {
  int32_t bias;
  int32_t multiplier;
} Channel;
