// Rows of activations times a matrix of weights.
#pragma once

#include "tile.h"

enum {
  BAND_BYTES = 256 * 1024,  // Of activations, which stay in the L2 cache while the weights pass.
  PREFETCH_BYTES = 1024,
  TILE_PANELS = TILE_COLUMNS / PANEL,
  RUN_WORDS = RUN / 4,
  RUN_BYTES = RUN_WORDS * PANEL * 4,
};

INLINE ptrdiff_t panel_bytes(const Matrix *matrix) {
  return (ptrdiff_t)matrix->inputs * PANEL * matrix->weight_bytes;
}

INLINE const QuantisedRow *quantised_row(const Matmul *op, int row) {
  return (const QuantisedRow *)(op->x + row * op->x_stride);
}

INLINE const ShortRow *short_row(const Matmul *op, int row) {
  return (const ShortRow *)(op->x + row * op->x_stride);
}

// Weights are asked for ahead of their use, at an even pace, so that reading overlaps computing.
typedef struct {
  ptrdiff_t offset;  // From the start of each panel.
  int pace;          // In bytes for each run.
} Prefetcher;

// The only tile of a band fetches just ahead of itself. Several share the next task's weights.
INLINE Prefetcher plan_prefetch(const Matrix *matrix, int tile, int tiles) {
  if (tiles == 1) return (Prefetcher){PREFETCH_BYTES, RUN_BYTES};
  const ptrdiff_t panel = panel_bytes(matrix);
  const int pace = round_up(divide_up(RUN_BYTES, tiles), CACHE_LINE);
  const ptrdiff_t start = tile * (panel / RUN_BYTES) * pace;
  return (Prefetcher){TILE_PANELS * panel + start, start < panel ? pace : 0};
}

// Where the processor has no instruction that sums bytes' products in 32 bits, summing a whole run
// in 16 bits saves one of two multiplications. quantise.h sees to it that nothing overflows.
INLINE void multiply_run(Shape shape, Sums sums, Operands at) {
  const uint8_t *starts = at.rows + offsetof(Run, start);
  at.rows += offsetof(Run, values);
  if (!SHORT_SUMS) {
    multiply_tile(shape, sums, at, RUN_WORDS);
    return;
  }
  Sums shorts;
  UNROLLED (r, shape.rows)
    UNROLLED (v, shape.vectors) shorts[r][v] = splat_word(starts + r * at.row_stride);
  leave_in_memory(shape, sums);
  multiply_tile(shape, shorts, at, RUN_WORDS);
  leave_in_memory(shape, sums);
  UNROLLED (r, shape.rows)
    UNROLLED (v, shape.vectors)
      sums[r][v] = dot_shorts(sums[r][v], shorts[r][v], 0x00010001 + (Words){0});
  leave_in_memory(shape, sums);
}

INLINE void put(float *y, int output, Floats value, const float *scales, const float *bias,
                bool accumulate) {
  value *= load(scales + output);
  if (bias) value += load(bias + output);
  store(y + output, accumulate ? value + load(y + output) : value);
}

INLINE void matmul_tile(int rows, Format format, const Matmul *op, int row, int column,
                        Prefetcher prefetcher) {
  const Shape shape = {format, rows, TILE_VECTORS, .prefetches = 0};
  const ptrdiff_t stride = panel_bytes(&op->matrix);
  const uint8_t *const panels = op->matrix.panels + column / PANEL * stride;
  Operands at = {op->x + row * op->x_stride, panels, op->x_stride, stride, {0}};
  Sums sums;
  clear_tile(shape, sums);
  if (format == WIDE_SHORTS) at.rows += offsetof(ShortRow, values);
  if (format == FOUR_BYTES) {
    at.rows += offsetof(QuantisedRow, runs);
    if (!SHORT_SUMS && !SIGNED_WEIGHTS)
      UNROLLED (r, rows)
        UNROLLED (v, TILE_VECTORS)
          sums[r][v] -= WEIGHT_ZERO * (uint32_t)quantised_row(op, row + r)->sum;
  }
  for (; at.panels < panels + stride; at.panels += RUN_BYTES) {
    UNROLLED (p, TILE_PANELS) prefetch(panels, p * stride + prefetcher.offset, prefetcher.pace);
    prefetcher.offset += prefetcher.pace;
    if (format == FOUR_BYTES) {
      multiply_run(shape, sums, at);
      at.rows += sizeof(Run);
    } else {
      multiply_tile(shape, sums, at, RUN_WORDS);
      at.rows += RUN_WORDS * sizeof(float);
    }
  }

  const Rows y = op->y;
  const float *scales = op->matrix.scales, *bias = op->bias;
  const bool accumulate = op->accumulate;
  UNROLLED (r, rows)
    UNROLLED (v, TILE_VECTORS) {
      Floats value = (Floats)sums[r][v];
      if (format == FOUR_BYTES) value = to_floats(sums[r][v]) * quantised_row(op, row + r)->scale;
      if (format == WIDE_SHORTS) value = to_floats(sums[r][v]) * short_row(op, row + r)->scale;
      put(row_of(y, row + r), column + v * LANES, value, scales, bias, accumulate);
    }
}

INLINE int count_bands(const Matmul *op, int rows) {
  int tiles_in_band = max((int)(BAND_BYTES / TILE_ROWS / op->x_stride), 1);
  return divide_up(divide_up(rows, TILE_ROWS), tiles_in_band);
}

// A task is TILE_COLUMNS outputs, for one band of rows or for all the rows of an expert.
static int count_matmul_tasks(const Matmul *op, const Batch *batch) {
  const int parts = batch->groups ? batch->group_count : count_bands(op, batch->rows);
  return parts * (op->matrix.outputs / TILE_COLUMNS);
}

static NOINLINE void matmul_band(const Matmul *op, int all_rows, int band, int column) {
  const int bands = count_bands(op, all_rows), tiles = divide_up(all_rows, TILE_ROWS);
  const int first = share(band, bands, tiles), end = share(band + 1, bands, tiles);
  for (int tile = first; tile < end; tile++) {
    // Tiles are of nearly equal size, since a small one makes poor use of the registers.
    int row = share(tile, tiles, all_rows), rows = share(tile + 1, tiles, all_rows) - row;
    Prefetcher ahead = plan_prefetch(&op->matrix, tile - first, end - first);
    if (op->matrix.weight_bytes == 1)
      WITH_CONSTANT_ROWS(rows, TILE_ROWS, matmul_tile, FOUR_BYTES, op, row, column, ahead);
    else if (op->matrix.weight_bytes == 2)
      WITH_CONSTANT_ROWS(rows, TILE_ROWS, matmul_tile, WIDE_SHORTS, op, row, column, ahead);
    else
      WITH_CONSTANT_ROWS(rows, TILE_ROWS, matmul_tile, ONE_FLOAT, op, row, column, ahead);
  }
}

// The product of just this group's rows with its expert's matrix.
INLINE Matmul expert_matmul(Matmul op, Group group) {
  const ptrdiff_t output = (ptrdiff_t)group.expert * op.matrix.outputs;
  op.x += group.first_row * op.x_stride;
  op.y.data = row_of(op.y, group.first_row);
  op.matrix.panels += output / PANEL * panel_bytes(&op.matrix);
  op.matrix.scales += output;
  if (op.bias) op.bias += output;
  return op;
}

static void matmul(const Matmul *op, const Batch *batch, int task) {
  const int strips = op->matrix.outputs / TILE_COLUMNS, column = task % strips * TILE_COLUMNS;
  if (!batch->groups) {
    matmul_band(op, batch->rows, task / strips, column);
    return;
  }
  const Group group = batch->groups[task / strips];
  const Matmul own = expert_matmul(*op, group);
  for (int band = 0; band < count_bands(op, group.rows); band++)
    matmul_band(&own, group.rows, band, column);
}

// One output's weights, as floats.
static void embed(const Embed *op, const Batch *batch, int row) {
  const int token = batch->indices[row];
  const uint8_t *words = op->table.panels + token / PANEL * panel_bytes(&op->table);
  words += token % PANEL * 4;
  float *y = row_of(op->y, row);
  for (int i = 0; i < op->table.inputs; i++) {
    float weight;
    if (op->table.weight_bytes == 1)
      weight = (float)(words[i / 4 * PANEL * 4 + i % 4] - WEIGHT_ZERO);
    else
      memcpy(&weight, words + i * PANEL * 4, sizeof weight);
    y[i] = weight * op->table.scales[token];
  }
}
