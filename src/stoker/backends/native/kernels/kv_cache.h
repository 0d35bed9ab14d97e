// A page of the KV cache, and writing to it.
//
// For each head, a page holds keys, then values, and at 8 bits a scale for each key and each value.
// Both are laid out as panels, so that attention is two products with no horizontal sums. The
// columns of the keys are tokens, and the columns of the values are channels.
#pragma once

#include "batch.h"
#include "quantise.h"
#include "tile.h"

enum { SCALES_BYTES = 2 * PAGE_TOKENS * sizeof(float) };

INLINE int element_bytes(Format format) { return format == ONE_FLOAT ? 4 : 1; }
INLINE int word_elements(Format format) { return format == ONE_FLOAT ? 1 : 2; }

// The size of a head's keys, and so the offset of its values.
INLINE int keys_bytes(Format format, int head_size) {
  return PAGE_TOKENS * head_size * element_bytes(format);
}

INLINE float *key_scales(uint8_t *page, int head_size) {
  return (float *)(page + 2 * keys_bytes(TWO_SHORTS, head_size));
}

INLINE float *value_scales(uint8_t *page, int head_size) {
  return key_scales(page, head_size) + PAGE_TOKENS;
}

INLINE uint8_t *page_at(const KvCache *cache, const int32_t *page_table, int head, int position) {
  return cache->data + page_table[position / PAGE_TOKENS] * cache->page_stride +
         head * cache->head_stride;
}

// Null if keys are stored as they are.
INLINE const float *key_centre(const KvCache *cache, int span, int head) {
  if (!cache->key_centres) return NULL;
  return cache->key_centres + ((ptrdiff_t)span * cache->kv_heads + head) * cache->head_size;
}

// Where the panels hold element `index` of a column that has `length` of them.
INLINE uint8_t *element_at(Format format, uint8_t *panels, int length, unsigned column,
                           unsigned index) {
  const unsigned grouped = (unsigned)word_elements(format);
  unsigned panel = column / PANEL * PANEL * (unsigned)length, word = index / grouped * PANEL;
  return panels + (panel + (word + column % PANEL) * grouped + index % grouped) *
                      (unsigned)element_bytes(format);
}

INLINE void write_token(Format format, uint8_t *page, int head_size, unsigned token,
                        const uint8_t *key, const uint8_t *value) {
  const size_t size = (size_t)element_bytes(format), grouped = (size_t)word_elements(format);
  uint8_t *values = page + keys_bytes(format, head_size);
  for (unsigned start = 0; start < (unsigned)head_size; start += PANEL) {
    uint8_t *key_word = element_at(format, page, head_size, token, start);
    uint8_t *value_word = element_at(format, values, PAGE_TOKENS, start, token);
    UNROLLED (i, PANEL) {
      size_t channel = start + (size_t)i, offset = (size_t)i * size;
      if (channel % grouped == 0)
        memcpy(key_word + offset * PANEL, key + channel * size, grouped * size);
      memcpy(value_word + offset * grouped, value + channel * size, size);
    }
  }
}

// Returns the scale.
INLINE float quantise_head(const float *x, int8_t *bytes, int head_size) {
  float scale = peak_of(x, head_size) / LARGEST_BYTE, factor = 1 / scale;
  for (int i = 0; i < head_size; i += LANES)
    store_bytes(bytes + i, round_scaled(load(x + i), factor));
  return scale;
}

// Leaves the row's keys centred.
static void store_kv(const StoreKv *op, const Batch *batch, int row) {
  const KvCache *cache = &op->cache;
  const Chunk *chunk = chunk_of(batch, row);
  const int position = position_of(chunk, row), size = cache->head_size;
  const unsigned token = (unsigned)position % PAGE_TOKENS;
  for (int head = 0; head < cache->kv_heads; head++) {
    uint8_t *page = page_at(cache, batch->pages + chunk->first_page, head, position);
    float *key = row_of(op->keys, row) + head * size;
    float *value = row_of(op->values, row) + head * size;
    const float *centre = key_centre(cache, position / SPAN_TOKENS, head);
    for (int i = 0; centre && i < size; i += LANES)
      store(key + i, load(key + i) - load(centre + i));
    if (cache->quantised) {
      int8_t bytes[2][size];
      key_scales(page, size)[token] = quantise_head(key, bytes[0], size);
      value_scales(page, size)[token] = quantise_head(value, bytes[1], size);
      write_token(TWO_SHORTS, page, size, token, (uint8_t *)bytes[0], (uint8_t *)bytes[1]);
    } else {
      write_token(ONE_FLOAT, page, size, token, (uint8_t *)key, (uint8_t *)value);
    }
  }
}
