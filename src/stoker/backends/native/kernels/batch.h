// Where a row of a batch stands in its sequence.
#pragma once

#include "isa/layer.h"

INLINE const Chunk *chunk_of(const Batch *batch, int row) {
  const Chunk *chunk = batch->chunks;
  while (row >= chunk->first_row + chunk->rows) chunk++;
  return chunk;
}

INLINE int position_of(const Chunk *chunk, int row) {
  return chunk->position + row - chunk->first_row;
}
