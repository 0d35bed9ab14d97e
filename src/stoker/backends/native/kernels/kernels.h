// Every kernel. Each file in isa/ includes this one, after defining the layer beneath it.
#pragma once

#include "attention.h"
#include "block_matmul.h"
#include "experts.h"
#include "hadamard.h"
#include "matmul.h"
#include "quantise.h"
#include "quantise_blocks.h"
#include "recurrent.h"
#include "rowwise.h"
#include "thin_matmul.h"

enum { CHUNK_TASKS_AT_ONCE = 8 };  // Not one, since neighbouring tasks prefetch for each other.

static void run_task(const Op *op, int task) {
  switch ((Kind)op->kind) {
    case EMBED: embed(op->arguments, op->batch, task); break;
    case EMBED_BLOCKS: embed_blocks(op->arguments, op->batch, task); break;
    case GATHER: gather(op->arguments, op->batch, task); break;
    case SCATTER: scatter(op->arguments, op->batch, task); break;
    case ADD: add(op->arguments, task); break;
    case UNPAD: unpad(op->arguments, task); break;
    case SCALE: scale(op->arguments, task); break;
    case RMS_NORM: rms_norm(op->arguments, task); break;
    case LAYER_NORM: layer_norm(op->arguments, task); break;
    case ACTIVATE: activate_row(op->arguments, task); break;
    case GATE: gate(op->arguments, task); break;
    case CLAMPED_GATE: clamped_gate(op->arguments, task); break;
    case SCALAR_GATE: scalar_gate(op->arguments, task); break;
    case SOFTCAP: softcap(op->arguments, task); break;
    case HADAMARD: hadamard(op->arguments, task); break;
    case QUANTISE: quantise(op->arguments, task); break;
    case QUANTISE_SHORTS: quantise_shorts(op->arguments, task); break;
    case QUANTISE_BLOCKS: quantise_blocks(op->arguments, task); break;
    case ROPE: rope(op->arguments, op->batch, task); break;
    case STORE_KV: store_kv(op->arguments, op->batch, task); break;
    case MERGE_ATTENTION: merge_attention(op->arguments, op->batch, task); break;
    case ROUTE: route(op->arguments, task); break;
    case COMBINE: combine(op->arguments, task); break;
    case DISCRETISE: discretise(op->arguments, task); break;
    case ATTENTION: attention(op->arguments, op->batch, task); break;
    case MATMUL: matmul(op->arguments, op->batch, task); break;
    case BLOCK_MATMUL: block_matmul(op->arguments, op->batch, task); break;
    case THIN_MATMUL: thin_matmul(op->arguments, op->batch, task); break;
    case DISPATCH: dispatch(op->arguments, op->batch); break;
    case CONVOLVE: convolve(op->arguments, op->batch, task); break;
    case SCAN: scan(op->arguments, op->batch, task); break;
  }
}

static int count_tasks(const Op *op) {
  switch ((Kind)op->kind) {
    case ATTENTION: return op->batch->attention_tasks;
    case MATMUL: return count_matmul_tasks(op->arguments, op->batch);
    case BLOCK_MATMUL: return count_block_tasks(op->arguments, op->batch);
    case THIN_MATMUL: return count_thin_tasks(op->arguments, op->batch);
    case DISPATCH: return 1;  // Even with no rows, since it empties another batch.
    case CONVOLVE: return count_convolution_tasks(op->arguments, op->batch);
    case SCAN: return count_scan_tasks(op->arguments, op->batch);
    default: return op->batch->rows;
  }
}

// Tasks of whole chunks can differ widely in size, so no thread may claim many.
static Tasks plan_stage(const Op *stage) {
  const bool by_chunk = stage->kind == ATTENTION || stage->kind == CONVOLVE || stage->kind == SCAN;
  return (Tasks){count_tasks(stage), by_chunk ? CHUNK_TASKS_AT_ONCE : INT32_MAX};
}

static void run_tasks(const Op *stage, int first_task, int end_task) {
  for (int task = first_task; task < end_task; task++)
    for (int i = 0; i < stage->stage_length; i++) run_task(stage + i, task);
}
