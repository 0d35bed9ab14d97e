// The small operations between products, each on one row.
#pragma once

#include "activations.h"
#include "batch.h"

static void gather(const Gather *op, const Batch *batch, int row) {
  memcpy(row_of(op->y, row), row_of(op->x, batch->indices[row]),
         (size_t)op->y.width * sizeof(float));
}

static void scatter(const Scatter *op, const Batch *batch, int row) {
  float *x = row_of(op->x, row), *y = row_of(op->y, batch->indices[row]);
  for (int i = 0, width = op->y.width; i < width; i += LANES)
    store(y + i, op->accumulate ? load(y + i) + load(x + i) : load(x + i));
}

static void add(const Add *op, int row) {
  float *x = row_of(op->x, row), *y = row_of(op->y, row);
  for (int i = 0, width = op->y.width; i < width; i += LANES)
    store(y + i, load(y + i) + load(x + i));
}

static void unpad(const Unpad *op, int row) {
  const float *x = row_of(op->x, row);
  float *y = row_of(op->y, row);
  for (int i = 0; i < op->x.width; i += op->group, y += op->unpadded)
    memcpy(y, x + i, (size_t)op->unpadded * sizeof(float));
  while (y < row_of(op->y, row) + op->y.width) *y++ = 0;
}

static void scale(const Scale *op, int row) {
  float *x = row_of(op->x, row), *y = row_of(op->y, row);
  const float *factors = op->factors;
  for (int i = 0, width = op->x.width; i < width; i += LANES)
    store(y + i, load(x + i) * load(factors + i));
}

static void rms_norm(const RmsNorm *op, int row) {
  const float *x = row_of(op->x, row), *gains = op->gains;
  float *y = row_of(op->y, row);
  for (int start = 0; start < op->x.width; start += op->group) {
    float mean_square = dot(x + start, x + start, op->group) / (float)op->unpadded;
    float factor = 1 / __builtin_sqrtf(mean_square + op->epsilon);
    for (int i = start, end = start + op->group; i < end; i += LANES)
      store(y + i, load(x + i) * factor * load(gains + i));
  }
}

static void layer_norm(const LayerNorm *op, int row) {
  const float *x = row_of(op->x, row);
  float *y = row_of(op->y, row);
  const int width = op->x.width;
  Floats sums[GROUP_VECTORS] = {0};
  for (int i = 0; i < width; i += GROUP)
    UNROLLED (v, GROUP_VECTORS) sums[v] += load(x + i + v * LANES);
  const float mean = total(sums) / (float)op->unpadded;
  for (int i = 0; i < width; i += LANES) store(y + i, load(x + i) - mean);
  for (int i = op->unpadded; i < width; i++) y[i] = 0;
  const float factor = 1 / __builtin_sqrtf(dot(y, y, width) / (float)op->unpadded + op->epsilon);
  for (int i = 0; i < width; i += LANES)
    store(y + i, multiply_add(load(y + i) * factor, load(op->gains + i), load(op->bias + i)));
}

static void activate_row(const Activate *op, int row) {
  float *x = row_of(op->x, row);
  const Activation activation = (Activation)op->activation;
  for (int i = 0, width = op->x.width; i < width; i += LANES)
    store(x + i, activate(activation, load(x + i)));
}

static void gate(const Gate *op, int row) {
  float *x = row_of(op->x, row), *up = row_of(op->up, row);
  const Activation activation = (Activation)op->activation;
  for (int i = 0, width = op->x.width; i < width; i += LANES)
    store(x + i, activate(activation, load(x + i)) * load(up + i));
}

static void clamped_gate(const ClampedGate *op, int row) {
  float *x = row_of(op->x, row), *up = row_of(op->up, row);
  const float limit = op->limit, slope = op->slope;
  for (int i = 0, width = op->x.width; i < width; i += LANES) {
    const Floats v = at_most(limit, load(x + i));
    const Floats factor = 1 + max_floats(splat(-limit), at_most(limit, load(up + i)));
    store(x + i, times_sigmoid(v, v * slope) * factor);
  }
}

static void softcap(const Softcap *op, int row) {
  float *x = row_of(op->x, row);
  const float cap = op->cap;
  for (int i = 0, width = op->x.width; i < width; i += LANES)
    store(x + i, capped(load(x + i), cap));
}

// Turns channel i of each head together with channel i + pairs.
INLINE void turn(const Rope *op, int row, const float *cosines) {
  const int pairs = op->pairs;
  const float *sines = cosines + pairs;
  for (int head = 0; head < op->x.width; head += op->head_size) {
    float *restrict low = row_of(op->x, row) + head, *restrict high = low + pairs;
    for (int i = 0; i < pairs; i++) {
      float a = low[i], b = high[i];
      low[i] = a * cosines[i] - b * sines[i];
      high[i] = b * cosines[i] + a * sines[i];
    }
  }
}

static void rope(const Rope *op, const Batch *batch, int row) {
  const ptrdiff_t pairs = op->pairs;
  if (!op->axes || !batch->coordinates) {
    turn(op, row, op->angles + position_of(chunk_of(batch, row), row) * 2 * pairs);
    return;
  }
  float angles[2 * pairs];
  for (int i = 0; i < pairs; i++) {
    const float *own = op->angles + batch->coordinates[row * AXES + op->axes[i]] * 2 * pairs;
    angles[i] = own[i], angles[pairs + i] = own[pairs + i];
  }
  turn(op, row, angles);
}
