// The small operations between products, each on one row.
#pragma once

#include "batch.h"
#include "vector.h"

static void gather(const Gather *op, const Batch *batch, int row) {
  memcpy(row_of(op->y, row), row_of(op->x, batch->indices[row]),
         (size_t)op->y.width * sizeof(float));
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

// x / (1 + e ^ -z)
INLINE Floats times_sigmoid(Floats x, Floats z) {
  return x / (1 + power_of_two(-max_floats(splat(-126), z * LOG2_E)));
}

// By Abramowitz and Stegun's formula 7.1.26 for the error function, which is good to 1.5e-7.
INLINE Floats gelu(Floats x) {
  const float terms[] = {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
  Floats size = (Floats)magnitude(x), t = 1 / (1 + size * (0.3275911f * 0.70710678f)), sum = {0};
  UNROLLED (i, 5) sum = (sum + terms[i]) * t;
  Floats tail = sum * power_of_two(x * x * (-LOG2_E / 2));
  return 0.5f * (x + size - size * tail);
}

INLINE Floats activate(Activation activation, Floats x) {
  if (activation == SILU) return times_sigmoid(x, x);
  if (activation == GELU) return gelu(x);
  return times_sigmoid(x, x * 1.59576912f * (1 + 0.044715f * x * x));
}

static void gate(const Gate *op, int row) {
  float *x = row_of(op->x, row), *up = row_of(op->up, row);
  const Activation activation = (Activation)op->activation;
  for (int i = 0, width = op->x.width; i < width; i += LANES)
    store(x + i, activate(activation, load(x + i)) * load(up + i));
}

// Turns channel i of each head together with channel i + pairs.
static void rope(const Rope *op, const Batch *batch, int row) {
  const int pairs = op->pairs;
  const float *cosines = op->angles + (ptrdiff_t)position_of(chunk_of(batch, row), row) * 2 * pairs;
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
