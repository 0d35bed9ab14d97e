// Which instruction sets this processor has.
#include <string.h>

#include "library.h"

extern const Kernels portable_kernels;

#if defined(__x86_64__)
#include <cpuid.h>

extern const Kernels avx2_kernels, avx_vnni_kernels, avx512_vnni_kernels;

typedef struct {
  unsigned a, b, c, d;
} Registers;

static Registers cpuid(unsigned leaf, unsigned subleaf) {
  Registers r = {0};
  __get_cpuid_count(leaf, subleaf, &r.a, &r.b, &r.c, &r.d);
  return r;
}

static bool has_bit(unsigned bits, int index) { return bits >> index & 1; }

static bool system_saves(unsigned register_sets) {
  if (!has_bit(cpuid(1, 0).c, 27)) return false;
  unsigned low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return (low & register_sets) == register_sets;
}

static const Kernels *specialised(const char *name) {
  enum { YMM = 0x06, ZMM = 0xE6 };
  bool fma = has_bit(cpuid(1, 0).c, 12), f16c = has_bit(cpuid(1, 0).c, 29);
  bool avx2 = has_bit(cpuid(7, 0).b, 5);
  if (!(fma && f16c && avx2 && system_saves(YMM))) return NULL;
#ifdef SIMULATED
  bool avx_vnni = true, avx512_vnni = true;
#else
  bool avx_vnni = has_bit(cpuid(7, 1).a, 4);
  bool foundation = has_bit(cpuid(7, 0).b, 16), bytes_and_words = has_bit(cpuid(7, 0).b, 30);
  bool avx512_vnni =
      foundation && bytes_and_words && has_bit(cpuid(7, 0).c, 11) && system_saves(ZMM);
#endif
  if (!strcmp(name, "AVX-512 VNNI") && avx512_vnni) return &avx512_vnni_kernels;
  if (!strcmp(name, "AVX-VNNI") && avx_vnni) return &avx_vnni_kernels;
  return strcmp(name, "AVX2") ? NULL : &avx2_kernels;
}

#elif defined(__aarch64__)
extern const Kernels arm_dotprod_kernels;

#if defined(__linux__)
#include <sys/auxv.h>
static bool has_dotprod(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#elif defined(_WIN32)
#include <windows.h>
static bool has_dotprod(void) {
  return IsProcessorFeaturePresent(PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE);
}
#elif defined(__APPLE__)
static bool has_dotprod(void) { return true; }  // Every Mac has it.
#else
static bool has_dotprod(void) { return false; }
#endif

static const Kernels *specialised(const char *name) {
  return !strcmp(name, "Arm dot product") && has_dotprod() ? &arm_dotprod_kernels : NULL;
}

#else
static const Kernels *specialised(const char *name) {
  (void)name;
  return NULL;
}
#endif

uint32_t stoker_sources(void) { return SOURCES_HASH; }

const Kernels *stoker_kernels(const char *instruction_set) {
  return strcmp(instruction_set, "portable C") ? specialised(instruction_set) : &portable_kernels;
}
