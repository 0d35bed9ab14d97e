// The operations that Python lists and the kernels run. ../ops.py mirrors these structs.
//
// Nothing here is checked: ../program.py and ../batch.py have done that. A matrix's sizes are
// multiples of ALIGNMENT. Head sizes, and the widths of all rows, are multiples of HEAD_ALIGNMENT.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
  ALIGNMENT = 64,
  HEAD_ALIGNMENT = 32,
  WEIGHT_ZERO = 128,  // Weights are stored unsigned, and this byte stands for zero.
  PANEL = 16,         // Outputs whose weights are interleaved.
  RUN = 64,           // Inputs whose products are summed in 16 bits before they are widened.
  BLOCK = 32,         // Inputs that are stored together in a BlockMatrix.
  SUPER_BLOCK = 256,  // Inputs that are unpacked together. A row's last may be short.
  MOST_SUB_BLOCKS = 16,
  PAGE_TOKENS = 32,   // Of the KV cache.
  SPAN_TOKENS = 256,  // Attention takes a softmax over each span, and then merges the spans.
  TILE_QUERIES = 6,   // Queries that share one pass over a KV head.
  PARTIAL_HEADER = 16,
};

// Consecutive tokens of one sequence.
typedef struct {
  int32_t first_row, rows;
  int32_t position;    // Of the first row.
  int32_t first_page;  // Where its page table starts in the batch's `pages`.
  int32_t first_task;  // Of attention.
  int32_t pieces;      // Tasks that share a query: one, or one for each span.
  int32_t first_partial;
} Chunk;

// The rows of one step.
typedef struct {
  int32_t rows, chunk_count, attention_tasks;
  const int32_t *indices;  // What each row is taken from: a token id, or a row of another batch.
  const Chunk *chunks;
  const int32_t *pages;
  float *partials;
} Batch;

typedef struct {
  float *data;
  int64_t stride;
  int32_t width;
} Rows;

// Some activations at 8 bits. Even pairs of values share a 16-bit sum, and so do odd pairs.
typedef struct {
  int16_t start[2];  // What takes the weights' offset off each of the two sums, modulo 65,536.
  int8_t values[RUN];
} Run;

typedef struct {
  float scale;
  int32_t sum;
  Run runs[];
} QuantisedRow;

// Panels of [word][PANEL] 32-bit words. A word is one output's weights for four inputs, as bytes
// offset by WEIGHT_ZERO, or for one input, as a float.
typedef struct {
  const uint8_t *panels;
  const float *scales;  // One for each output.
  int32_t inputs, outputs, quantised;
} Matrix;

// How a sub-block's scale is stored, and its minimum.
typedef enum {
  HALVES,     // As a 16-bit float.
  MULTIPLES,  // As a signed byte, which multiplies a 16-bit float at the head of the super-block.
  EXPONENTS,  // As the exponent byte of a 32-bit float.
} Scaling;

// A weight is (code - zero) * scale + minimum, with a scale and a minimum for each sub-block.
typedef struct {
  int32_t bits;       // Of a code: 4, 5, 6 or 8.
  int32_t sub_block;  // 16 or 32 inputs.
  int32_t zero;
  int32_t largest;  // The most that a code can differ from the zero.
  int32_t scaling, has_minimums;
  int32_t has_table;  // Whether a stored code of 4 bits stands for the code in the table.
  uint8_t table[16];
} Layout;

// Weights with a scale for every few inputs, as in GGUF files. unpack.h says how panels are stored.
typedef struct {
  const uint8_t *panels;
  const float *scales;  // One more for each output.
  int32_t inputs, outputs;
  Layout layout;
} BlockMatrix;

// Some activations at 8 bits, for a BlockMatrix. Each block's scale is a whole multiple of the
// row's.
typedef struct {
  int8_t values[SUPER_BLOCK];
  int16_t starts[MOST_SUB_BLOCKS][2];  // For each stretch, as in a Run, with the layout's zero.
  int16_t sums[MOST_SUB_BLOCKS];       // For each stretch, to meet the minimums.
  int16_t multiples[SUPER_BLOCK / BLOCK][2];  // Each twice.
  float float_multiples[SUPER_BLOCK / BLOCK];
  uint8_t padding[32];  // To whole cache lines.
} SuperBlock;

typedef struct {
  SuperBlock
      *super_blocks;  // [super-block][capacity], since a product takes all rows through each.
  float *scales;      // One for each row.
  int32_t capacity;
} BlockRows;

// One layer's part of every page. kv_cache.h has the layout.
typedef struct {
  uint8_t *data;
  int64_t page_stride, head_stride;
  const float *key_centres;  // [span][kv_heads][head_size], taken off the keys. May be null.
  int32_t heads, kv_heads, head_size, quantised;
  int32_t window;  // The tokens that a query sees, its own among them.
} KvCache;

typedef struct {
  Rows y;
  Matrix table;
} Embed;

typedef struct {
  Rows y;
  BlockMatrix table;
} EmbedBlocks;

typedef struct {
  Rows x, y;
} Gather, Add;

typedef struct {
  Rows x, y;
  int32_t group,
      unpadded;  // The first `unpadded` values of each group go side by side, then zeros.
} Unpad;

typedef struct {
  Rows x, y;
  const float *factors;
} Scale;

typedef struct {
  Rows x, y;
  const float *gains;
  int32_t group;     // Each group of so many values is normalised alone.
  int32_t unpadded;  // How many of a group's values count.
  float epsilon;
} RmsNorm;

typedef enum { SILU, GELU, GELU_TANH } Activation;

typedef struct {
  Rows x, up;
  int32_t activation;
} Gate;

typedef struct {
  Rows x;
  int32_t block;
} Hadamard;

typedef struct {
  Rows x;
  uint8_t *y;          // A QuantisedRow for each row.
  int32_t as_weights;  // Weights are spared one of the limits.
} Quantise;

typedef struct {
  Rows x;
  BlockRows y;
  Layout layout;  // Of the weights that they will meet.
} QuantiseBlocks;

typedef struct {
  Rows x;
  const float *angles;  // [position][cosine or sine][pairs]
  int32_t head_size, pairs;
} Rope;

typedef struct {
  Rows keys, values;
  KvCache cache;
} StoreKv;

typedef struct {
  Rows y;
  KvCache cache;
} MergeAttention;

typedef struct {
  Rows queries;
  KvCache cache;
  float scale;
} Attention;

typedef struct {
  const uint8_t *x;  // Rows of floats, or for a quantised matrix a QuantisedRow for each row.
  int64_t x_stride;  // In bytes.
  Rows y;
  Matrix matrix;
  const float *bias;  // May be null.
  int32_t accumulate;
} Matmul;

typedef struct {
  BlockRows x;
  Rows y;
  BlockMatrix matrix;
  const float *bias;  // May be null.
  int32_t accumulate;
} BlockMatmul;

typedef enum {
  // These work on one row at a time.
  EMBED,
  EMBED_BLOCKS,
  GATHER,
  ADD,
  UNPAD,
  SCALE,
  RMS_NORM,
  GATE,
  HADAMARD,
  QUANTISE,
  QUANTISE_BLOCKS,
  ROPE,
  STORE_KV,
  MERGE_ATTENTION,
  // These have tasks of their own.
  ATTENTION,
  MATMUL,
  BLOCK_MATMUL,
} Kind;

// A stage is one operation, or several that take each row through them all while it is in cache.
typedef struct {
  int32_t kind;
  int32_t stage_length;  // Of the stage that starts here.
  const Batch *batch;
  const void *arguments;  // The struct that is named like `kind`.
} Op;

// A stage's work, in tasks that may run in any order, on any thread.
typedef struct {
  int32_t count;
  int32_t most_at_once;  // That a thread may claim.
} Tasks;

typedef struct {
  Tasks (*plan)(const Op *stage);
  void (*run)(const Op *stage, int first_task, int end_task);
} Kernels;
