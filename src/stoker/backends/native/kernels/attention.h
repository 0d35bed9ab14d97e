// Attention over the paged KV cache.
//
// At 8 bits both products are in integers: queries and weights have 16 bits. A task is a tile of
// queries that share a KV head, over all their spans. Where that makes too few tasks for the
// threads, as in decoding, it is one span, and `merge_attention` joins the pieces.
#pragma once

#include "softmax.h"

enum {
  ATTENTION_COLUMNS = (int)TILE_COLUMNS < PAGE_TOKENS ? TILE_COLUMNS : PAGE_TOKENS,
  ATTENTION_VECTORS = ATTENTION_COLUMNS / LANES,
  SPAN_PAGES = SPAN_TOKENS / PAGE_TOKENS,
  LARGEST_SHORT = 32767,
};
_Static_assert(SPAN_TOKENS <= INT32_MAX / LARGEST_SHORT / 127, "a span's values sum in 32 bits");

typedef struct {
  const float *values;
  float scale;     // Of its scores.
  int start, end;  // The positions that it sees.
  Partial *result;
} Query;

typedef struct {
  const KvCache *cache;
  const int32_t *page_table;
  int head;
  bool split;  // Whether each span has a result of its own.
  Query queries[TILE_QUERIES];
  const uint8_t *words;  // The queries as the left side of a product.
  int stride;
} Tile;

// The part of a span that some query of a tile sees.
typedef struct {
  int start;  // A position at which a page starts.
  int count;
  // To be prefetched: the page after the last, and the pages that this thread is likely to get
  // next.
  uint8_t *pages[SPAN_PAGES + 1], *upcoming[SPAN_PAGES];
  _Alignas(64) float scores[TILE_QUERIES][SPAN_TOKENS];
  _Alignas(64) int16_t weights[TILE_QUERIES][SPAN_TOKENS];
  _Alignas(64) float value_scales[SPAN_TOKENS];
  float weight_scales[TILE_QUERIES];
} Span;

// Few queries wait for memory, and must keep it busy. Many have better use for the instructions.
INLINE bool is_memory_bound(int rows) { return rows <= 4; }

INLINE void score_keys(int rows, Format format, const Tile *tile, Span *span) {
  const Shape shape = {format, rows, ATTENTION_VECTORS, is_memory_bound(rows) ? 2 : 1};
  const int size = tile->cache->head_size, panel = PANEL * size * element_bytes(format);
  for (int token = 0; token < span->count; token += ATTENTION_COLUMNS) {
    uint8_t *page = span->pages[token / PAGE_TOKENS], *next = span->pages[token / PAGE_TOKENS + 1];
    const int column = token % PAGE_TOKENS, values = keys_bytes(format, size);
    const Operands at = {tile->words, page + column / PANEL * panel, tile->stride, panel,
                         .ahead = {next - page, values}};
    if (format == TWO_SHORTS && is_memory_bound(rows)) prefetch(next, 2 * values, SCALES_BYTES);
    Sums sums;
    clear_tile(shape, sums);
    multiply_tile(shape, sums, at, size / word_elements(format));
    UNROLLED (r, rows)
      UNROLLED (v, ATTENTION_VECTORS) {
        Floats scores = (Floats)sums[r][v];
        if (format == TWO_SHORTS)
          scores = to_floats(sums[r][v]) * load(key_scales(page, size) + column + v * LANES);
        store(span->scores[r] + token + v * LANES, scores * tile->queries[r].scale);
      }
  }
}

// Past the sequence's end, a page holds whatever it last held, which may be NaN.
INLINE void collect_value_scales(Span *span, int head_size) {
  for (int token = 0; token < span->count; token += PAGE_TOKENS)
    memcpy(span->value_scales + token, value_scales(span->pages[token / PAGE_TOKENS], head_size),
           PAGE_TOKENS * sizeof(float));
  for (int token = span->count; token % GROUP; token++) span->value_scales[token] = 0;
}

static void weigh_query(const Tile *tile, Span *span, int r, float softcap, Partial *partial) {
  const Query *query = &tile->queries[r];
  const int count = round_up(span->count, GROUP);
  float *scores = span->scores[r];
  if (softcap != 0)
    for (int i = 0; i < count; i += LANES) store(scores + i, capped(load(scores + i), softcap));
  for (int i = 0; i < min(query->start - span->start, count); i++) scores[i] = NEGATIVE_INFINITY;
  for (int i = max(query->end - span->start, 0); i < count; i++) scores[i] = NEGATIVE_INFINITY;
  if (!tile->cache->quantised) {
    weigh(scores, NULL, count, partial);
    return;
  }
  span->weight_scales[r] = weigh(scores, span->value_scales, count, partial) / (float)LARGEST_SHORT;
  const float factor = 1 / span->weight_scales[r];
  int16_t *weights = span->weights[r];
  for (int i = 0; i < count; i += GROUP)
    UNROLLED (v, GROUP_VECTORS)
      store_shorts(weights + i + v * LANES, round_scaled(load(scores + i + v * LANES), factor));
}

INLINE void sum_values(int rows, Format format, const Tile *tile, const Span *span,
                       Partial *const partials[]) {
  const Shape shape = {format, rows, ATTENTION_VECTORS, is_memory_bound(rows)};
  const int size = tile->cache->head_size, panel = PANEL * PAGE_TOKENS * element_bytes(format);
  const uint8_t *weights = format == ONE_FLOAT ? (void *)span->scores : (void *)span->weights;
  const int weight_bytes = 4 / word_elements(format);
  for (int channel = 0; channel < size; channel += ATTENTION_COLUMNS) {
    Sums sums;
    clear_tile(shape, sums);
    for (int token = 0; token < span->count; token += PAGE_TOKENS) {
      const int page = token / PAGE_TOKENS, tokens = min(span->count - token, PAGE_TOKENS);
      const uint8_t *values = span->pages[page] + keys_bytes(format, size);
      const Operands at = {weights + token * weight_bytes, values + channel / PANEL * panel,
                           SPAN_TOKENS * weight_bytes, panel,
                           .ahead = {span->upcoming[page] - values}};
      // Stale bytes meet weights of zero, and do no harm. Stale floats could be NaN.
      multiply_tile(shape, sums, at, format == ONE_FLOAT ? tokens : round_up(tokens, GROUP) / 2);
    }
    UNROLLED (r, rows)
      UNROLLED (v, ATTENTION_VECTORS) {
        Floats values = (Floats)sums[r][v];
        if (format == TWO_SHORTS) values = to_floats(sums[r][v]) * span->weight_scales[r];
        store(partials[r]->values + channel + v * LANES, values);
      }
  }
}

static void find_pages(const Tile *tile, Span *span, int end) {
  const KvCache *cache = tile->cache;
  for (int page = 0; page <= divide_up(span->count, PAGE_TOKENS); page++) {
    int position = min(span->start + page * PAGE_TOKENS, end - 1);
    span->pages[page] = page_at(cache, tile->page_table, tile->head, position);
  }
  int head = tile->head, start = (span->start / SPAN_TOKENS + 1) * SPAN_TOKENS;
  if (start >= end) head = min(head + 1, cache->kv_heads - 1), start = tile->queries[0].start;
  for (int page = 0; page < divide_up(span->count, PAGE_TOKENS); page++) {
    int position = min(start + page * PAGE_TOKENS, end - 1);
    span->upcoming[page] = page_at(cache, tile->page_table, head, position);
  }
}

// Each product is a function of its own, so that nothing else competes for its registers.
static NOINLINE void score_span(const Tile *tile, Span *span, int rows) {
  if (tile->cache->quantised)
    WITH_CONSTANT_ROWS(rows, TILE_QUERIES, score_keys, TWO_SHORTS, tile, span);
  else
    WITH_CONSTANT_ROWS(rows, TILE_QUERIES, score_keys, ONE_FLOAT, tile, span);
}

static NOINLINE void sum_span(const Tile *tile, const Span *span, int rows, Partial *partials[]) {
  if (tile->cache->quantised)
    WITH_CONSTANT_ROWS(rows, TILE_QUERIES, sum_values, TWO_SHORTS, tile, span, partials);
  else
    WITH_CONSTANT_ROWS(rows, TILE_QUERIES, sum_values, ONE_FLOAT, tile, span, partials);
}

static void attend_span(const Attention *op, const Tile *tile, int rows, int index) {
  const KvCache *cache = tile->cache;
  const int size = cache->head_size, end = tile->queries[rows - 1].end;
  Span span;
  span.start = max(index * SPAN_TOKENS, tile->queries[0].start / PAGE_TOKENS * PAGE_TOKENS);
  span.count = min((index + 1) * SPAN_TOKENS, end) - span.start;
  find_pages(tile, &span, end);
  _Alignas(64) float storage[TILE_QUERIES][PARTIAL_HEADER + size];
  Partial *partials[TILE_QUERIES];
  UNROLLED (r, TILE_QUERIES) partials[r] = (Partial *)storage[r];

  score_span(tile, &span, rows);
  if (cache->quantised) collect_value_scales(&span, size);
  for (int r = 0; r < rows; r++) weigh_query(tile, &span, r, op->softcap * LOG2_E, partials[r]);
  sum_span(tile, &span, rows, partials);

  const float *centre = key_centre(cache, index, tile->head);
  for (int r = 0; r < rows; r++) {
    const Query *query = &tile->queries[r];
    if (index < query->start / SPAN_TOKENS || index * SPAN_TOKENS >= query->end) continue;
    // What was taken off the span's keys would have added the same to each of its scores.
    if (centre) partials[r]->top += dot(query->values, centre, size) * op->scale * LOG2_E;
    bool first = index == query->start / SPAN_TOKENS || tile->split;
    if (first)
      memcpy(query->result, partials[r], sizeof storage[r]);
    else
      merge(query->result, partials[r], size);
  }
}

// Returns the scale.
INLINE float prepare_query(const KvCache *cache, const float *query, uint8_t *words) {
  const int size = cache->head_size;
  if (!cache->quantised) {
    memcpy(words, query, (size_t)size * sizeof(float));
    return 1;
  }
  const float scale = peak_of(query, size) / (float)min(LARGEST_SHORT, INT32_MAX / 128 / size);
  const float factor = 1 / scale;
  for (int i = 0; i < size; i += LANES)
    store_shorts((int16_t *)words + i, round_scaled(load(query + i), factor));
  return scale;
}

static void attention(const Attention *op, const Batch *batch, int task) {
  const KvCache *cache = &op->cache;
  const Chunk *chunk = batch->chunks + batch->chunk_count - 1;
  while (chunk->first_task > task) chunk--;
  task -= chunk->first_task;

  const int group = cache->heads / cache->kv_heads, size = cache->head_size;
  const int queries = chunk->rows * group, tiles = divide_up(queries, TILE_QUERIES);
  const int piece = task % chunk->pieces, index = task / chunk->pieces % tiles;
  const int head = task / chunk->pieces / tiles;
  const int first = share(index, tiles, queries), rows = share(index + 1, tiles, queries) - first;

  _Alignas(64) uint8_t words[TILE_QUERIES][size * (int)sizeof(float)];
  Tile tile = {cache,
               batch->pages + chunk->first_page,
               head,
               chunk->pieces > 1,
               .words = words[0],
               .stride = (int)sizeof words[0]};
  for (int r = 0; r < rows; r++) {
    int row = chunk->first_row + (first + r) / group, own = head * group + (first + r) % group;
    int position = position_of(chunk, row);
    const float *values = row_of(op->queries, row) + own * size;
    tile.queries[r] =
        (Query){values, prepare_query(cache, values, words[r]) * op->scale * LOG2_E,
                first_visible(cache, position), last_visible(cache, chunk, position) + 1,
                partial_at(batch, cache, chunk, row, own, piece)};
  }
  int first_span = tile.queries[0].start / SPAN_TOKENS;
  int last_span = (tile.queries[rows - 1].end - 1) / SPAN_TOKENS;
  if (tile.split) first_span = max(first_span, piece), last_span = min(last_span, piece);
  for (int span = first_span; span <= last_span; span++) attend_span(op, &tile, rows, span);
}
