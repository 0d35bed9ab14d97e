// Compiles the functions between the two macros for some extensions, whatever the compiler's flags.
#pragma once

#define PRAGMA(text) _Pragma(#text)

#if defined(SIMULATED)  // The tests run what the processor lacks through SIMDe.
#define BEGIN_TARGET(extensions)
#define END_TARGET
#elif defined(__clang__)
#define BEGIN_TARGET(extensions) \
  PRAGMA(clang attribute push(__attribute__((target(extensions))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(extensions) PRAGMA(GCC push_options) PRAGMA(GCC target(extensions))
#define END_TARGET PRAGMA(GCC pop_options)
#endif
