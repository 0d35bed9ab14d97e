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
  AXES = 3,          // Of a multi-axis position: time, row and column.
  STATE_STRIP = 32,  // Values of a head whose recurrent state lies together.
};

// Consecutive tokens of one sequence.
typedef struct {
  int32_t first_row, rows;
  int32_t position;    // Of the first row.
  int32_t first_page;  // Where its page table starts in the batch's `pages`.
  int32_t first_task;  // Of attention.
  int32_t pieces;      // Tasks that share a query: one, or one for each span.
  int32_t first_partial;
  int32_t drafts;   // How many of its last rows leave no trace in a recurrent state.
  int32_t visible;  // Each row sees all positions before this one, even those after its own.
} Chunk;

// Consecutive rows that go to one expert.
typedef struct {
  int32_t expert, first_row, rows;
} Group;

// The rows of one step.
typedef struct {
  int32_t rows, chunk_count, attention_tasks, group_count;
  const int32_t *indices;  // What each row is taken from: a token id, or a row of another batch.
  const Chunk *chunks;
  const int32_t *pages;
  float *partials;
  const int32_t *coordinates;  // [row][AXES]. If null, a row has its position on every axis.
  const Group *groups;         // If not null, a matrix is a stack of one for each expert.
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

typedef struct {
  float scale;
  int16_t values[];
} ShortRow;

// Panels of [word][PANEL] 32-bit words. A word is one output's weights for four inputs, as bytes
// offset by WEIGHT_ZERO, for two, as shorts, or for one, as a float.
typedef struct {
  const uint8_t *panels;
  const float *scales;  // One for each output.
  int32_t inputs, outputs, weight_bytes;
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
  int32_t window;  // The tokens that a query sees up to its own, which is among them.
  int32_t ahead;   // The later tokens of its chunk that it sees too.
} KvCache;

// One operation's part of every sequence's recurrent state. A chunk's one page says which is its.
typedef struct {
  float *data;
  int64_t stride;
} State;

typedef struct {
  int32_t expert;
  int32_t row;  // Among the rows that are sorted by expert.
  float weight;
} Choice;

typedef struct {
  Choice *choices;  // [row][active]
  int32_t experts, active;
} Choices;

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

// Each row of `x` goes to the row of `y` that the batch's indices name.
typedef struct {
  Rows x, y;
  int32_t accumulate;
} Scatter;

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

typedef struct {
  Rows x, y;
  const float *gains, *bias;
  int32_t unpadded;
  float epsilon;
} LayerNorm;

typedef enum { SILU, GELU, GELU_TANH, SIGMOID, IDENTITY } Activation;

typedef struct {
  Rows x;
  int32_t activation;
} Activate;

typedef struct {
  Rows x, up;
  int32_t activation;
} Gate;

// x = x * sigmoid(slope * x) * (up + 1), once x is at most the limit and up is within it.
typedef struct {
  Rows x, up;
  float limit, slope;
} ClampedGate;

// y *= sigmoid(x . weights)
typedef struct {
  Rows x, y;
  const float *weights;
} ScalarGate;

typedef struct {
  Rows x;
  float cap;
} Softcap;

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
  uint8_t *y;  // A ShortRow for each row.
} QuantiseShorts;

typedef struct {
  Rows x;
  BlockRows y;
  Layout layout;  // Of the weights that they will meet.
} QuantiseBlocks;

typedef struct {
  Rows x;
  const float *angles;  // [position][cosine or sine][pairs]
  const int32_t *axes;  // For each pair, the coordinate that turns it. May be null.
  int32_t head_size, pairs;
} Rope;

typedef struct {
  Rows keys, values;
  KvCache cache;
} StoreKv;

typedef struct {
  Rows y;
  KvCache cache;
  const float *sinks;  // For each head, a score that has no value. May be null.
} MergeAttention;

typedef struct {
  Rows queries;
  KvCache cache;
  float scale;
  float softcap;  // Zero for none.
} Attention;

typedef struct {
  Rows scores;
  Choices choices;
  const float *bias;   // Added to the weights, but only to choose among them. May be null.
  int32_t sigmoid;     // Whether weights are the scores' sigmoids, and not their softmax.
  int32_t normalised;  // Whether the chosen weights add up to 1.
} Route;

// It fills `sorted` with a row for each choice. The other two are what that points to.
typedef struct {
  Choices choices;
  Batch *sorted;
  int32_t *indices;
  Group *groups;
} Dispatch;

typedef struct {
  Rows x, y;
  Choices choices;
  const float *factors;  // For each expert.
  int32_t accumulate;
} Combine;

// Each channel with its own past, in place. The state is [taps - 1][channel].
typedef struct {
  Rows x;
  State state;
  const float *weights, *bias;  // [taps][channel], oldest first, and [channel].
  int32_t taps, activation;
} Convolve;

// For each head, `steps` become decays. Strengths become their sigmoids under the delta rule, and
// are otherwise the steps' lengths.
typedef struct {
  Rows steps, strengths;
  const float *bias, *rates;
  int32_t delta_rule;
} Discretise;

// Linear attention. Its results replace the values. The state is [strip][key_size][STATE_STRIP].
typedef struct {
  Rows queries, keys, values, decays, strengths;
  State state;
  const float *skips;  // For each head, how much of a value goes straight to the result.
  int32_t key_size, value_size;
  int32_t delta_rule;  // Whether what the state holds for a key is first taken off its value.
  int32_t tiled;       // Whether heads take the keys' heads in turn, and not in runs.
} Scan;

typedef struct {
  const uint8_t *x;  // As the matrix is: rows of floats, QuantisedRows or ShortRows.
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

// On just those rows of `x` and `y` that the batch's indices name. `x` may have any width, and `y`
// any multiple of PANEL.
typedef struct {
  Rows x, y;
  const float *panels;  // [panel][input][PANEL]
  int32_t accumulate;
} ThinMatmul;

typedef enum {
  // These work on one row at a time.
  EMBED,
  EMBED_BLOCKS,
  GATHER,
  SCATTER,
  ADD,
  UNPAD,
  SCALE,
  RMS_NORM,
  LAYER_NORM,
  ACTIVATE,
  GATE,
  CLAMPED_GATE,
  SCALAR_GATE,
  SOFTCAP,
  HADAMARD,
  QUANTISE,
  QUANTISE_SHORTS,
  QUANTISE_BLOCKS,
  ROPE,
  STORE_KV,
  MERGE_ATTENTION,
  ROUTE,
  COMBINE,
  DISCRETISE,
  // These have tasks of their own.
  ATTENTION,
  MATMUL,
  BLOCK_MATMUL,
  THIN_MATMUL,
  DISPATCH,
  CONVOLVE,
  SCAN,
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
