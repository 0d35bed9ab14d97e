// Softmax in base 2, taken span by span and then merged.
//
// Spans begin at fixed positions, each is computed from nothing but its own tokens, and they are
// merged in order. So a query's result is the same whichever thread takes which span, and whatever
// other queries it shares a tile with.
#pragma once

#include "activations.h"
#include "kv_cache.h"

// A query's attention over some spans. The true result is `values / mass`.
typedef struct {
  float top;   // The highest score, which has been taken off all of them.
  float mass;  // The sum of the weights.
  float padding[PARTIAL_HEADER - 2];
  float values[];
} Partial;

// A query of a chunk has `pieces` of them in a row.
INLINE Partial *partial_at(const Batch *batch, const KvCache *cache, const Chunk *chunk, int row,
                           int head, int piece) {
  ptrdiff_t query = (ptrdiff_t)(row - chunk->first_row) * cache->heads + head;
  ptrdiff_t index = chunk->first_partial + query * chunk->pieces + piece;
  return (Partial *)(batch->partials + index * (PARTIAL_HEADER + cache->head_size));
}

INLINE int first_visible(const KvCache *cache, int position) {
  return max(position + 1 - cache->window, 0);
}

INLINE int last_visible(const KvCache *cache, const Chunk *chunk, int position) {
  const int ahead = min(cache->ahead, chunk->position + chunk->rows - 1 - position);
  return max(position + ahead, chunk->visible - 1);
}

// Overwrites `count` scores with their weights, times `factors` if there are any. A score of minus
// infinity weighs exactly nothing. Returns the largest result.
INLINE float weigh(float *scores, const float *factors, int count, Partial *partial) {
  Floats tops[GROUP_VECTORS], masses[GROUP_VECTORS] = {0}, peak = splat(1e-30f);
  UNROLLED (v, GROUP_VECTORS) tops[v] = splat(NEGATIVE_INFINITY);
  for (int i = 0; i < count; i += GROUP)
    UNROLLED (v, GROUP_VECTORS) tops[v] = max_floats(tops[v], load(scores + i + v * LANES));
  UNROLLED (v, GROUP_VECTORS - 1) tops[0] = max_floats(tops[0], tops[v + 1]);
  const float top = largest(tops[0]);

  for (int i = 0; i < count; i += GROUP)
    UNROLLED (v, GROUP_VECTORS) {
      Floats weights = power_of_two(load(scores + i + v * LANES) - top);
      masses[v] += weights;
      if (factors) weights *= load(factors + i + v * LANES);
      peak = max_floats(peak, weights);
      store(scores + i + v * LANES, weights);
    }
  partial->top = top;
  partial->mass = total(masses);
  return largest(peak);
}

INLINE void merge(Partial *into, const Partial *next, int head_size) {
  const float top = into->top > next->top ? into->top : next->top;
  const Floats old = power_of_two(splat(into->top - top));
  const Floats new = power_of_two(splat(next->top - top));
  into->top = top;
  into->mass = into->mass * old[0] + next->mass * new[0];
  for (int i = 0; i < head_size; i += LANES)
    store(into->values + i,
          multiply_add(load(into->values + i), old, load(next->values + i) * new));
}

// A score that is far above the others leaves them next to nothing, whatever its exact weight.
INLINE float weight_of(float score, const Partial *partial) {
  return power_of_two(at_most(100, splat(score * LOG2_E - partial->top)))[0];
}

static void merge_attention(const MergeAttention *op, const Batch *batch, int row) {
  const KvCache *cache = &op->cache;
  const Chunk *chunk = chunk_of(batch, row);
  const int position = position_of(chunk, row), size = cache->head_size;
  const int first = chunk->pieces > 1 ? first_visible(cache, position) / SPAN_TOKENS : 0;
  const int last = chunk->pieces > 1 ? last_visible(cache, chunk, position) / SPAN_TOKENS : 0;
  for (int head = 0; head < cache->heads; head++) {
    Partial *whole = partial_at(batch, cache, chunk, row, head, first);
    for (int piece = first + 1; piece <= last; piece++)
      merge(whole, partial_at(batch, cache, chunk, row, head, piece), size);
    if (op->sinks) whole->mass += weight_of(op->sinks[head], whole);
    float *y = row_of(op->y, row) + head * size, factor = 1 / whole->mass;
    for (int i = 0; i < size; i += LANES) store(y + i, load(whole->values + i) * factor);
  }
}
