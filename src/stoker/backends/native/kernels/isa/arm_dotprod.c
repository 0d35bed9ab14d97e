// Arm with the dot product extension: Apple silicon, Graviton 2, Raspberry Pi 5 and later.
#ifdef __aarch64__
#include <arm_neon.h>

#include "target.h"

#define LANES 4
enum { TILE_ROWS = 6, TILE_COLUMNS = 16, UNROLL = 4, SHORT_SUMS = 0, SIGNED_WEIGHTS = 1 };

#ifdef __clang__
BEGIN_TARGET("dotprod")
#else
BEGIN_TARGET("arch=armv8.2-a+dotprod")
#endif
#include "layer.h"

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
INLINE Floats max_floats(Floats a, Floats b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
INLINE Ints max_ints(Ints a, Ints b) { return vmaxq_s32(a, b); }

INLINE Floats swap_lanes(Floats v, int distance) {
  return distance == 1 ? vrev64q_f32(v) : vextq_f32(v, v, 2);
}

INLINE void store_bytes(int8_t *target, Ints v) {
  int16x4_t shorts = vmovn_s32(v);
  int8x8_t bytes = vmovn_s16(vcombine_s16(shorts, shorts));
  memcpy(target, &bytes, LANES);
}

INLINE void store_shorts(int16_t *target, Ints v) { vst1_s16(target, vmovn_s32(v)); }

INLINE Words load_byte_pairs(const uint8_t *source) {
  return (Words)vmovl_s8(vld1_s8((const int8_t *)source));
}

INLINE Ints load_bytes(const uint8_t *source) {
  uint32_t word;
  memcpy(&word, source, sizeof word);
  return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(word))));
}

INLINE Floats load_halves(const uint8_t *source) {
  return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(source)));
}

INLINE Words look_up(const uint8_t table[16], Words indices) {
  return (Words)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)indices);
}

// A tile uses each operand several times, and the compiler splits it into halves only once.
INLINE Words dot_shorts(Words sums, Words a, Words b) {
  int32x4_t low = vmlal_s16((int32x4_t)sums, vmovn_s32((Ints)a), vmovn_s32((Ints)b));
  return (Words)vmlal_s16(low, vshrn_n_s32((Ints)a, 16), vshrn_n_s32((Ints)b, 16));
}

INLINE Words dot_bytes(Words sums, Words weights, Words inputs) {
  return (Words)vdotq_s32((int32x4_t)sums, (int8x16_t)(weights ^ 0x80808080), (int8x16_t)inputs);
}

#include "../kernels.h"
END_TARGET

const Kernels arm_dotprod_kernels = {plan_stage, run_tasks};
#endif
