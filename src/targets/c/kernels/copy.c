/* Steps are in codes. */
typedef struct {
  int8_t* data;
  int start;
  /* How far `start` moves in each round of a loop. */
  int advance;
  int steps[4];
} Walk;

typedef struct {
  Walk from;
  Walk to;
  int bits;
  int sizes[4];
} Copy;

INLINE int8_t* run_at(const Walk* walk, int bits, int turn, int i, int j, int k) {
  const int place = walk->start + turn * walk->advance + i * walk->steps[0] + j * walk->steps[1] +
                    k * walk->steps[2];
  return walk->data + place * (bits / 8);
}

KERNEL void copy(const Copy* layer, int turn) {
  const int bits = layer->bits;
  for (int i = 0; i < layer->sizes[0]; ++i) {
    for (int j = 0; j < layer->sizes[1]; ++j) {
      for (int k = 0; k < layer->sizes[2]; ++k) {
        const int8_t* from = run_at(&layer->from, bits, turn, i, j, k);
        int8_t* to = run_at(&layer->to, bits, turn, i, j, k);
        for (int n = 0; n < layer->sizes[3]; ++n)
          store(bits, to, n * layer->to.steps[3], load(bits, from, n * layer->from.steps[3]));
      }
    }
  }
}
