// Runs a program from a copy of its memory, so that it can be run under sanitizers or an emulator.
//
// usage: replay INSTRUCTION_SET THREADS
// The input is 64-bit counts and what they count: regions of memory, the first of which is the list
// of operations, and then the pointers among them. The output is the regions afterwards.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../src/stoker/backends/native/kernels/library.h"

static void read_bytes(void *target, size_t size) {
  if (fread(target, 1, size, stdin) != size) exit(2);
}

static size_t read_number(void) {
  uint64_t number;
  read_bytes(&number, sizeof number);
  return number;
}

int main(int argc, char **argv) {
  const Kernels *kernels = argc == 3 ? stoker_kernels(argv[1]) : NULL;
  if (!kernels) return 3;

  const size_t count = read_number();
  size_t sizes[count];
  char *regions[count];
  for (size_t i = 0; i < count; i++) {
    sizes[i] = read_number();
    regions[i] = malloc(sizes[i]);
    read_bytes(regions[i], sizes[i]);
  }
  for (size_t pointers = read_number(); pointers; pointers--) {
    char *ends[2];
    for (int i = 0; i < 2; i++) {
      ends[i] = regions[read_number()];
      ends[i] += read_number();
    }
    memcpy(ends[0], &ends[1], sizeof(char *));
  }

  Pool *pool = stoker_start_pool(atoi(argv[2]));
  stoker_run(pool, kernels, (const Op *)regions[0], (int)(sizes[0] / sizeof(Op)));
  stoker_stop_pool(pool);

  for (size_t i = 0; i < count; i++) {
    fwrite(regions[i], 1, sizes[i], stdout);
    free(regions[i]);
  }
  return 0;
}
