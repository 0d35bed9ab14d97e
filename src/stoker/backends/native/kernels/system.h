// Threads, sleeping and the clock, on POSIX and on Windows.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef _WIN32
#include <windows.h>

typedef HANDLE Thread;
typedef DWORD ThreadResult;
typedef struct {
  SRWLOCK lock;
  CONDITION_VARIABLE changed;
} Monitor;

static bool thread_start(Thread *thread, ThreadResult (*body)(void *), void *argument) {
  *thread = CreateThread(NULL, 0, body, argument, 0, NULL);
  return *thread != NULL;
}

static void thread_join(Thread thread) {
  WaitForSingleObject(thread, INFINITE);
  CloseHandle(thread);
}

static void thread_yield(void) { SwitchToThread(); }

static void monitor_create(Monitor *m) { *m = (Monitor){SRWLOCK_INIT, CONDITION_VARIABLE_INIT}; }
static void monitor_destroy(Monitor *m) { (void)m; }
static void monitor_enter(Monitor *m) { AcquireSRWLockExclusive(&m->lock); }
static void monitor_leave(Monitor *m) { ReleaseSRWLockExclusive(&m->lock); }
static void monitor_notify(Monitor *m) { WakeAllConditionVariable(&m->changed); }
static void monitor_wait(Monitor *m) {
  SleepConditionVariableSRW(&m->changed, &m->lock, INFINITE, 0);
}

static double seconds(void) {
  LARGE_INTEGER ticks, frequency;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&frequency);
  return (double)ticks.QuadPart / (double)frequency.QuadPart;
}

#else
#include <pthread.h>
#include <sched.h>
#include <time.h>

typedef pthread_t Thread;
typedef void *ThreadResult;
typedef struct {
  pthread_mutex_t lock;
  pthread_cond_t changed;
} Monitor;

static bool thread_start(Thread *thread, ThreadResult (*body)(void *), void *argument) {
  enum { STACK_BYTES = 1 << 20 };  // musl's default is too small for attention on wide heads.
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  bool started = !pthread_create(thread, &attributes, body, argument);
  pthread_attr_destroy(&attributes);
  return started;
}

static void thread_join(Thread thread) { pthread_join(thread, NULL); }
static void thread_yield(void) { sched_yield(); }

static void monitor_create(Monitor *m) {
  pthread_mutex_init(&m->lock, NULL);
  pthread_cond_init(&m->changed, NULL);
}

static void monitor_destroy(Monitor *m) {
  pthread_cond_destroy(&m->changed);
  pthread_mutex_destroy(&m->lock);
}

static void monitor_enter(Monitor *m) { pthread_mutex_lock(&m->lock); }
static void monitor_leave(Monitor *m) { pthread_mutex_unlock(&m->lock); }
static void monitor_notify(Monitor *m) { pthread_cond_broadcast(&m->changed); }
static void monitor_wait(Monitor *m) { pthread_cond_wait(&m->changed, &m->lock); }

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
#endif

static void spin_hint(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}
