/* Between 513 entries that span the 16-bit codes. The result has seven more bits. */
INLINE int32_t interpolate(const int16_t* entries, int32_t code) {
  const int16_t* node = entries + 256 + (code >> 7);
  return node[0] * 128 + (node[1] - node[0]) * (code & 127);
}
