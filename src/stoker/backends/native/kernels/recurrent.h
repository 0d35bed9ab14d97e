// The layers that carry a state from token to token: short convolutions, Mamba-2 and delta nets.
//
// Tokens go through one by one, in prompts too, so it does not matter how a text is cut into
// chunks. A chunk's drafts run on a copy of the state. Those that are accepted are run again later.
#pragma once

#include "activations.h"

enum { CONVOLUTION_STRIP = 256, STRIP_VECTORS = STATE_STRIP / LANES };

INLINE float *state_of(const State *state, const Batch *batch, const Chunk *chunk) {
  return state->data + batch->pages[chunk->first_page] * state->stride;
}

// A task is a strip of channels, for one chunk.
static int count_convolution_tasks(const Convolve *op, const Batch *batch) {
  return batch->chunk_count * divide_up(op->x.width, CONVOLUTION_STRIP);
}

// `history` has the earlier inputs, oldest first, `stride` apart.
INLINE void convolve_row(const Convolve *op, int row, int start, int count, float *history,
                         int stride) {
  const int earlier = op->taps - 1, width = op->x.width;
  const float *weights = op->weights + start;
  float *x = row_of(op->x, row) + start;
  for (int i = 0; i < count; i += LANES) {
    Floats newer = load(x + i);
    Floats sum =
        multiply_add(newer, load(weights + earlier * width + i), load(op->bias + start + i));
    for (int tap = earlier - 1; tap >= 0; tap--) {
      const Floats older = load(history + tap * stride + i);
      store(history + tap * stride + i, newer);
      sum = multiply_add(newer = older, load(weights + tap * width + i), sum);
    }
    store(x + i, activate((Activation)op->activation, sum));
  }
}

static void convolve(const Convolve *op, const Batch *batch, int task) {
  const int width = op->x.width, strips = divide_up(width, CONVOLUTION_STRIP);
  const int start = task % strips * CONVOLUTION_STRIP,
            count = min(width - start, CONVOLUTION_STRIP);
  const Chunk *chunk = batch->chunks + task / strips;
  float *history = state_of(&op->state, batch, chunk) + start, copy[op->taps][count];
  for (int i = 0, stride = width; i < chunk->rows; i++) {
    if (i == chunk->rows - chunk->drafts) {
      for (int tap = 0; tap < op->taps - 1; tap++)
        memcpy(copy[tap], history + tap * width, sizeof copy[tap]);
      history = copy[0], stride = count;
    }
    convolve_row(op, chunk->first_row + i, start, count, history, stride);
  }
}

static void discretise(const Discretise *op, int row) {
  float *steps = row_of(op->steps, row), *strengths = row_of(op->strengths, row);
  for (int i = 0, width = op->steps.width; i < width; i += LANES) {
    const Floats step = softplus(load(steps + i) + load(op->bias + i));
    store(strengths + i, op->delta_rule ? sigmoid(load(strengths + i)) : step);
    store(steps + i, exponential(-max_floats(splat(0), -step * load(op->rates + i))));
  }
}

// A task is a strip of one head's values, for one chunk. Its state stays in the L1 cache.
static int count_scan_tasks(const Scan *op, const Batch *batch) {
  return batch->chunk_count * (op->values.width / STATE_STRIP);
}

// What the state holds for a key. Two chains of sums hide the latency.
INLINE void recall(const float *state, const float *key, int key_size, Floats sums[STRIP_VECTORS]) {
  Floats chains[2][STRIP_VECTORS] = {0};
  for (int k = 0; k < key_size; k += 2)
    UNROLLED (c, 2)
      UNROLLED (v, STRIP_VECTORS)
        chains[c][v] = multiply_add(load(state + (k + c) * STATE_STRIP + v * LANES),
                                    splat(key[k + c]), chains[c][v]);
  UNROLLED (v, STRIP_VECTORS) sums[v] = chains[0][v] + chains[1][v];
}

// state = decay * state + key (x) update, and then y = query . state
INLINE void scan_row(const Scan *op, int row, int column, int head, int key_head, float *state) {
  const int key_size = op->key_size;
  const float *query = row_of(op->queries, row) + key_head * key_size;
  const float *key = row_of(op->keys, row) + key_head * key_size;
  const float decay = row_of(op->decays, row)[head], strength = row_of(op->strengths, row)[head];
  float *values = row_of(op->values, row) + column;
  Floats updates[STRIP_VECTORS] = {0}, sums[STRIP_VECTORS];
  if (op->delta_rule) recall(state, key, key_size, updates);
  UNROLLED (v, STRIP_VECTORS) {
    updates[v] = (load(values + v * LANES) - updates[v] * decay) * strength;
    sums[v] = load(values + v * LANES) * op->skips[head];
  }
  for (int k = 0; k < key_size; k++, state += STATE_STRIP) {
    const Floats own_key = splat(key[k]), own_query = splat(query[k]);
    UNROLLED (v, STRIP_VECTORS) {
      const Floats next = multiply_add(own_key, updates[v], load(state + v * LANES) * decay);
      store(state + v * LANES, next);
      sums[v] = multiply_add(next, own_query, sums[v]);
    }
  }
  UNROLLED (v, STRIP_VECTORS) store(values + v * LANES, sums[v]);
}

static void scan(const Scan *op, const Batch *batch, int task) {
  const int strips = op->values.width / STATE_STRIP, column = task % strips * STATE_STRIP;
  const int head = column / op->value_size, key_heads = op->keys.width / op->key_size;
  const int sharing = op->values.width / op->value_size / key_heads;
  const int key_head = op->tiled ? head % key_heads : head / sharing;
  const Chunk *chunk = batch->chunks + task / strips;
  float *state = state_of(&op->state, batch, chunk) + (ptrdiff_t)column * op->key_size;
  _Alignas(64) float copy[op->key_size * STATE_STRIP];
  for (int i = 0; i < chunk->rows; i++) {
    if (i == chunk->rows - chunk->drafts) state = memcpy(copy, state, sizeof copy);
    scan_row(op, chunk->first_row + i, column, head, key_head, state);
  }
}
