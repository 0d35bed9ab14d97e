// Functions of each value alone. A NaN comes through them all.
#pragma once

#include "vector.h"

// For x up to 88.
INLINE Floats exponential(Floats x) { return power_of_two(x * LOG2_E); }

INLINE Floats at_most(float limit, Floats x) { return -max_floats(splat(-limit), -x); }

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

INLINE Floats sigmoid(Floats x) { return times_sigmoid(splat(1), x); }

// cap * tanh(x / cap)
INLINE Floats capped(Floats x, float cap) {
  return times_sigmoid(splat(2 * cap), x * (2 / cap)) - cap;
}

// log(1 + e ^ x), by the series for log((1 + t) / (1 - t)), with t at most a third.
INLINE Floats softplus(Floats x) {
  const Floats small = exponential(-(Floats)magnitude(x)), t = small / (2 + small);
  Floats sum = {0};
  UNROLLED (i, 7) sum = multiply_add(sum, t * t, splat(2.f / (float)(13 - 2 * i)));
  return multiply_add(sum, t, max_floats(splat(0), x));
}

INLINE Floats activate(Activation activation, Floats x) {
  if (activation == SILU) return times_sigmoid(x, x);
  if (activation == GELU) return gelu(x);
  if (activation == GELU_TANH) return times_sigmoid(x, x * 1.59576912f * (1 + 0.044715f * x * x));
  return activation == SIGMOID ? sigmoid(x) : x;
}
