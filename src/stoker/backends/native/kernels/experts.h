// A mixture of experts: choosing them, sorting the rows by expert, and adding up their outputs.
//
// In between, matmul.h and block_matmul.h take each group of rows through its expert's matrix.
#pragma once

#include "activations.h"

// The first of the largest. It is a valid choice even if the ranks are NaN.
INLINE int best_untaken(const float *ranks, const bool *taken, int count) {
  int best = 0;
  while (taken[best]) best++;
  float highest = ranks[best];
  for (int i = best + 1; i < count; i++)
    if (ranks[i] > highest && !taken[i]) highest = ranks[best = i];
  return best;
}

static void route(const Route *op, int row) {
  const Choices *choices = &op->choices;
  const int count = choices->experts, width = op->scores.width;
  const float *scores = row_of(op->scores, row);
  float top = scores[0];
  for (int i = 1; i < count; i++) top = scores[i] > top ? scores[i] : top;
  float weights[width], ranks[width];
  for (int i = 0; i < width; i += LANES) {
    const Floats v = load(scores + i);
    store(weights + i, op->sigmoid ? sigmoid(v) : exponential(-max_floats(splat(0), top - v)));
    store(ranks + i, op->bias ? load(weights + i) + load(op->bias + i) : v);
  }

  bool taken[count];
  memset(taken, 0, sizeof taken);
  Choice *chosen = choices->choices + row * choices->active;
  for (int j = 0; j < choices->active; j++)
    taken[chosen[j].expert = best_untaken(ranks, taken, count)] = true;
  float sum = op->sigmoid ? (op->normalised ? 1e-6f : 1) : 0;
  for (int i = 0; i < count; i++)
    if (op->normalised ? taken[i] : !op->sigmoid) sum += weights[i];
  for (int j = 0; j < choices->active; j++) chosen[j].weight = weights[chosen[j].expert] / sum;
}

// A counting sort, which leaves each expert's rows in their order.
static void dispatch(const Dispatch *op, const Batch *batch) {
  Choice *const choices = op->choices.choices;
  const int experts = op->choices.experts, total = batch->rows * op->choices.active;
  int next[experts], groups = 0;
  memset(next, 0, sizeof next);
  for (int i = 0; i < total; i++) next[choices[i].expert]++;
  for (int expert = 0, row = 0; expert < experts; expert++) {
    const int rows = next[expert];
    if (rows) op->groups[groups++] = (Group){expert, row, rows};
    next[expert] = row;
    row += rows;
  }
  for (int i = 0; i < total; i++)
    op->indices[choices[i].row = next[choices[i].expert]++] = i / op->choices.active;
  op->sorted->rows = total;
  op->sorted->group_count = groups;
}

// In the order of choice, so the sum does not depend on the other rows.
static void combine(const Combine *op, int row) {
  const int active = op->choices.active, width = op->y.width;
  float *y = row_of(op->y, row);
  if (!op->accumulate) memset(y, 0, (size_t)width * sizeof(float));
  for (int j = 0; j < active; j++) {
    const Choice choice = op->choices.choices[row * active + j];
    const float *x = row_of(op->x, choice.row);
    const Floats weight = splat(choice.weight * op->factors[choice.expert]);
    for (int i = 0; i < width; i += LANES)
      store(y + i, multiply_add(load(x + i), weight, load(y + i)));
  }
}

static void scalar_gate(const ScalarGate *op, int row) {
  const Floats factor = sigmoid(splat(dot(row_of(op->x, row), op->weights, op->x.width)));
  float *y = row_of(op->y, row);
  for (int i = 0, width = op->y.width; i < width; i += LANES) store(y + i, load(y + i) * factor);
}
