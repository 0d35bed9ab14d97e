// Every kernel. Each file in isa/ includes this one, after defining the layer beneath it.
#pragma once

#include "attention.h"
#include "block_matmul.h"
#include "hadamard.h"
#include "matmul.h"
#include "quantise.h"
#include "quantise_blocks.h"
#include "rowwise.h"

static void run_task(const Op *op, int task) {
  switch ((Kind)op->kind) {
    case EMBED: embed(op->arguments, op->batch, task); break;
    case EMBED_BLOCKS: embed_blocks(op->arguments, op->batch, task); break;
    case GATHER: gather(op->arguments, op->batch, task); break;
    case ADD: add(op->arguments, task); break;
    case UNPAD: unpad(op->arguments, task); break;
    case SCALE: scale(op->arguments, task); break;
    case RMS_NORM: rms_norm(op->arguments, task); break;
    case GATE: gate(op->arguments, task); break;
    case HADAMARD: hadamard(op->arguments, task); break;
    case QUANTISE: quantise(op->arguments, task); break;
    case QUANTISE_BLOCKS: quantise_blocks(op->arguments, task); break;
    case ROPE: rope(op->arguments, op->batch, task); break;
    case STORE_KV: store_kv(op->arguments, op->batch, task); break;
    case MERGE_ATTENTION: merge_attention(op->arguments, op->batch, task); break;
    case ATTENTION: attention(op->arguments, op->batch, task); break;
    case MATMUL: matmul(op->arguments, op->batch, task); break;
    case BLOCK_MATMUL: block_matmul(op->arguments, op->batch, task); break;
  }
}

static Tasks plan_stage(const Op *stage) {
  if (stage->kind == ATTENTION)
    return (Tasks){stage->batch->attention_tasks, ATTENTION_TASKS_AT_ONCE};
  if (stage->kind == MATMUL)
    return (Tasks){count_matmul_tasks(stage->arguments, stage->batch), INT32_MAX};
  if (stage->kind == BLOCK_MATMUL)
    return (Tasks){count_block_tasks(stage->arguments, stage->batch), INT32_MAX};
  return (Tasks){stage->batch->rows, INT32_MAX};
}

static void run_tasks(const Op *stage, int first_task, int end_task) {
  for (int task = first_task; task < end_task; task++)
    for (int i = 0; i < stage->stage_length; i++) run_task(stage + i, task);
}
