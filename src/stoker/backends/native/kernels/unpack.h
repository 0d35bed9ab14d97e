// From a panel of a BlockMatrix to what a product reads, one super-block at a time.
//
// A super-block has these parts. In each, the entries of its PANEL outputs lie side by side.
//
//   units      with MULTIPLES only: a 16-bit float for the scales, and one for the minimums
//   scales     one for each sub-block
//   minimums   one for each sub-block. With MULTIPLES, an entry is those of two sub-blocks
//   codes      lines, in which an entry is a word: four bytes, for four neighbouring inputs
//
// A block has eight lines of 8-bit codes. Narrower codes have their low four bits in four lines,
// and their other bits in one or two more. Such lines hold consecutive words from the lowest bits
// up.
#pragma once

#include "layout.h"
#include "tile.h"

enum { BLOCK_WORDS = BLOCK / 4, LINE = 4 * PANEL, PANEL_VECTORS = PANEL / LANES };
#define EACH_BYTE 0x01010101u

typedef struct {
  _Alignas(64) uint8_t codes[SUPER_BLOCK / 4][LINE];
  union {
    struct {  // With MULTIPLES.
      uint32_t multiples[MOST_SUB_BLOCKS][PANEL];
      int8_t minimum_pairs[MOST_SUB_BLOCKS / 2][PANEL][2];
      float unit[PANEL], minimum_unit[PANEL];
    };
    struct {
      float scales[MOST_SUB_BLOCKS][PANEL], minimums[MOST_SUB_BLOCKS][PANEL];
    };
  };
} Unpacked;

// These three return the end of what they read.
INLINE const uint8_t *unpack_halves(const uint8_t *source, int count, float *target) {
  for (int i = 0; i < count; i += LANES) store(target + i, load_halves(source + 2 * i));
  return source + 2 * count;
}

INLINE const uint8_t *unpack_exponents(const uint8_t *source, int count, float *target) {
  for (int i = 0; i < count; i += LANES)
    store(target + i, (Floats)(((Words)load_bytes(source + i) & 0xFF) << 23));
  return source + count;
}

INLINE const uint8_t *unpack_multiples(int count, const uint8_t *source, bool has_minimums,
                                       Unpacked *target) {
  source = unpack_halves(source, PANEL, target->unit);
  if (has_minimums) source = unpack_halves(source, PANEL, target->minimum_unit);
  for (int i = 0; i < count; i += LANES) {
    Words multiples = (Words)load_bytes(source + i);
    if (SHORT_SUMS) multiples = (multiples & 0xFFFF) | multiples << 16;
    memcpy((uint32_t *)target->multiples + i, &multiples, sizeof multiples);
  }
  if (has_minimums) memcpy(target->minimum_pairs, source + count, (size_t)count);
  return source + count * (1 + has_minimums);
}

// What an unpacked code of a weight of zero is.
INLINE int unpacked_zero(const Layout *layout) {
  return SIGNED_WEIGHTS ? WEIGHT_ZERO : layout->zero;
}

INLINE Words read_codes(int bits, const uint8_t *lines, int word) {
  if (bits == 8) return (Words)load(lines + word * LINE);
  const Words low = (Words)load(lines + word / 2 * LINE) >> word % 2 * 4 & 0x0F * EACH_BYTE;
  if (bits == 4) return low;
  const int first_bit = word * (bits - 4), shift = first_bit % 8;
  Words high = (Words)load(lines + (4 + first_bit / 8) * LINE);
  high = shift < 4 ? high << (4 - shift) : high >> (shift - 4);
  return low | (high & ((1u << bits) - 16) * EACH_BYTE);
}

// It is constant wherever it is used. Codes that are unpacked already have no bits.
typedef struct {
  int bits;
  bool has_table;
} Packing;

#define WITH_CONSTANT_PACKING(layout, function, ...) \
  do {                                               \
    if ((layout)->has_table)                         \
      function(__VA_ARGS__, (Packing){4, true});     \
    else if ((layout)->bits == 4)                    \
      function(__VA_ARGS__, (Packing){4, false});    \
    else if ((layout)->bits == 5)                    \
      function(__VA_ARGS__, (Packing){5, false});    \
    else if ((layout)->bits == 6)                    \
      function(__VA_ARGS__, (Packing){6, false});    \
    else                                             \
      function(__VA_ARGS__, (Packing){8, false});    \
  } while (0)

// A word of a block's inputs, for LANES outputs.
INLINE Words unpack_word(Packing packing, const Layout *layout, const uint8_t *lines, int word) {
  Words codes = read_codes(packing.bits, lines, word);
  if (packing.has_table) codes = look_up(layout->table, codes);
  return codes + (uint32_t)(unpacked_zero(layout) - layout->zero) * EACH_BYTE;
}

INLINE void unpack_codes(Layout layout, const uint8_t *restrict lines, int inputs,
                         Unpacked *restrict target, Packing packing) {
  for (int first = 0; first < inputs / 4; first += BLOCK_WORDS, lines += packing.bits * LINE)
    UNROLLED (word, BLOCK_WORDS)
      UNROLLED (v, PANEL_VECTORS) {
        const Words codes = unpack_word(packing, &layout, lines + 4 * v * LANES, word);
        memcpy(target->codes[first + word] + 4 * v * LANES, &codes, sizeof codes);
      }
}

// Returns where the codes begin.
INLINE const uint8_t *unpack_scales(const Layout *layout, const uint8_t *source, int inputs,
                                    Unpacked *target) {
  const int count = count_in(inputs, layout->sub_block) * PANEL;
  if (layout->scaling == MULTIPLES && layout->sub_block == BLOCK)
    return unpack_multiples(SUPER_BLOCK / BLOCK * PANEL, source, layout->has_minimums, target);
  if (layout->scaling == MULTIPLES)
    return unpack_multiples(MOST_SUB_BLOCKS * PANEL, source, layout->has_minimums, target);
  if (layout->scaling == EXPONENTS) return unpack_exponents(source, count, (float *)target->scales);
  source = unpack_halves(source, count, (float *)target->scales);
  return layout->has_minimums ? unpack_halves(source, count, (float *)target->minimums) : source;
}

static NOINLINE void unpack(const Layout *layout, const uint8_t *source, int inputs,
                            Unpacked *target) {
  source = unpack_scales(layout, source, inputs, target);
  WITH_CONSTANT_PACKING(layout, unpack_codes, *layout, source, inputs, target);
}

INLINE float weight_at(const Layout *layout, const Unpacked *weights, int input, int column) {
  const int sub = count_in(input, layout->sub_block);
  const int code = weights->codes[input / 4][4 * column + input % 4] - unpacked_zero(layout);
  if (layout->scaling != MULTIPLES) {
    const float weight = (float)code * weights->scales[sub][column];
    return layout->has_minimums ? weight + weights->minimums[sub][column] : weight;
  }
  const float weight =
      (float)(code * (int16_t)weights->multiples[sub][column]) * weights->unit[column];
  if (!layout->has_minimums) return weight;
  return weight + weights->minimum_pairs[sub / 2][column][sub % 2] * weights->minimum_unit[column];
}

// One output's weights, as floats.
static void embed_blocks(const EmbedBlocks *op, const Batch *batch, int row) {
  const BlockMatrix *table = &op->table;
  const Layout layout = table->layout;
  const int token = batch->indices[row];
  const uint8_t *panel = table->panels + token / PANEL * packed_bytes(&layout, table->inputs);
  float *y = row_of(op->y, row);
  for (int start = 0; start < table->inputs; start += SUPER_BLOCK) {
    const int inputs = min(table->inputs - start, SUPER_BLOCK);
    Unpacked weights;
    unpack(&layout, panel + packed_bytes(&layout, start), inputs, &weights);
    for (int i = 0; i < inputs; i++)
      y[start + i] = weight_at(&layout, &weights, i, token % PANEL) * table->scales[token];
  }
}
