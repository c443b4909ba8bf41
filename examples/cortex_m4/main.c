/* Runs a classifier on each sample in input.bin, which holds float32 values back to back. */
#include <math.h>
#include <stdio.h>

#include "board.h"
#include "net.h"

#define CODE(bits) CODE_OF(bits)
#define CODE_OF(bits) int##bits##_t

static float sample[NET_INPUT_SIZE];
static CODE(NET_INPUT_BITS) input[NET_INPUT_SIZE];
static CODE(NET_OUTPUT_BITS) output[NET_OUTPUT_SIZE];

/* A real sensor gives integers, so firmware would do this without floats. */
static long code_of(float value) {
  const long highest = (1L << (NET_INPUT_BITS - 1)) - 1;
  const long code = lrintf(value / NET_INPUT_SCALE) + NET_INPUT_ZERO_POINT;
  return code > highest ? highest : code < -highest - 1 ? -highest - 1 : code;
}

int main(void) {
  FILE* samples = fopen("input.bin", "rb");
  if (!samples) {
    perror("input.bin");
    return 1;
  }
  while (fread(sample, sizeof sample, 1, samples) == 1) {
    for (int i = 0; i < NET_INPUT_SIZE; ++i) input[i] = code_of(sample[i]);
    const uint32_t start = nanoseconds();
    net_run_int(input, output);
    const unsigned long instructions = nanoseconds() - start;
    int best = 0;
    for (int i = 1; i < NET_OUTPUT_SIZE; ++i) best = output[i] > output[best] ? i : best;
    printf("class %d, in %lu instructions\n", best, instructions);
  }
  return 0;
}
