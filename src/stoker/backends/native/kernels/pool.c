// The threads that run a list of operations, stage by stage.
//
// Tasks are numbered on from one stage to the next, and from one run to the next, so that
// done <= claimed <= opened. Whoever completes a stage's last task opens the next stage. Threads
// wait for tasks and never for each other, so one that is slow, asleep or descheduled holds up
// nothing but the tasks that it has claimed.
#include <stdatomic.h>
#include <stdlib.h>

#include "library.h"
#include "system.h"

// Longer than the wait for a stage's last task, and short beside a time slice.
static const double SPIN_SECONDS = 200e-6;
enum { SPINS_BETWEEN_YIELDS = 128 };

struct Pool {
  _Atomic int64_t done, claimed, opened;
  atomic_int most_at_once, sleepers;
  atomic_bool finished, stopping;

  // These change only while no task is open.
  const Kernels *kernels;
  const Op *stage, *end;
  int64_t first_task;

  Monitor monitor;
  int threads, started;
  Thread helpers[];
};

static void wake_sleepers(Pool *pool) {
  if (!pool->sleepers) return;
  // Whoever is about to sleep holds the lock, so past it they have seen the news or are waiting.
  monitor_enter(&pool->monitor);
  monitor_leave(&pool->monitor);
  monitor_notify(&pool->monitor);
}

// Opens the first stage from here on that has any tasks, or else ends the run.
static void open_stage(Pool *pool, const Op *stage) {
  for (; stage < pool->end; stage += stage->stage_length) {
    Tasks tasks = pool->kernels->plan(stage);
    if (!tasks.count) continue;
    pool->stage = stage;
    pool->first_task = pool->opened;
    pool->most_at_once = tasks.most_at_once;
    pool->opened += tasks.count;
    if (tasks.count > 1) wake_sleepers(pool);
    return;
  }
  pool->finished = true;
  wake_sleepers(pool);
}

// Claims shrink as a stage drains, so that threads of unequal speed end together.
static bool run_some_tasks(Pool *pool) {
  int64_t first = pool->claimed, opened, count;
  do {
    opened = pool->opened;
    if (first >= opened) return false;
    int64_t share = (opened - first) / (2 * pool->threads) + 1, most = pool->most_at_once;
    count = share < most ? share : most;
  } while (!atomic_compare_exchange_weak(&pool->claimed, &first, first + count));

  const Op *stage = pool->stage;
  int task = (int)(first - pool->first_task);
  pool->kernels->run(stage, task, task + (int)count);
  if ((pool->done += count) == opened) open_stage(pool, stage + stage->stage_length);
  return true;
}

static bool has_news(Pool *pool, atomic_bool *signal) {
  return pool->claimed < pool->opened || *signal;
}

static void await_news(Pool *pool, atomic_bool *signal) {
  double deadline = seconds() + SPIN_SECONDS;
  do {
    for (int spin = 0; spin < SPINS_BETWEEN_YIELDS; spin++) {
      if (has_news(pool, signal)) return;
      spin_hint();
    }
    thread_yield();  // The thread that is awaited may want this very core.
  } while (seconds() < deadline);

  monitor_enter(&pool->monitor);
  pool->sleepers++;
  while (!has_news(pool, signal)) monitor_wait(&pool->monitor);
  pool->sleepers--;
  monitor_leave(&pool->monitor);
}

static void work_until(Pool *pool, atomic_bool *signal) {
  while (!*signal)
    if (!run_some_tasks(pool)) await_news(pool, signal);
}

static ThreadResult help(void *argument) {
  Pool *pool = argument;
  work_until(pool, &pool->stopping);
  return 0;
}

Pool *stoker_start_pool(int threads) {
  Pool *pool = calloc(1, sizeof(Pool) + (size_t)threads * sizeof(Thread));
  if (!pool) return NULL;
  pool->threads = threads;
  monitor_create(&pool->monitor);
  for (; pool->started < threads - 1; pool->started++)
    if (!thread_start(&pool->helpers[pool->started], help, pool)) {
      stoker_stop_pool(pool);
      return NULL;
    }
  return pool;
}

void stoker_stop_pool(Pool *pool) {
  pool->stopping = true;
  wake_sleepers(pool);
  for (int i = 0; i < pool->started; i++) thread_join(pool->helpers[i]);
  monitor_destroy(&pool->monitor);
  free(pool);
}

void stoker_run(Pool *pool, const Kernels *kernels, const Op *ops, int count) {
  pool->kernels = kernels;
  pool->end = ops + count;
  pool->finished = false;
  open_stage(pool, ops);
  work_until(pool, &pool->finished);
}
