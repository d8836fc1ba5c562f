/* A fixed set of threads that share out numbered jobs. */
#ifndef RF_CORE_POOL_H
#define RF_CORE_POOL_H

#include <stddef.h>

#include "core/error.h"

/* OpenBLAS has buffers for no more callers than this. */
#define RF_MAX_THREADS 64

typedef struct rf_pool rf_pool;

/* No two jobs run at once with the same `worker`, which is below
 * rf_pool_threads and so can pick scratch memory. */
typedef rf_status rf_job_fn(void *context, size_t job, size_t worker,
                            rf_error *err);

size_t rf_usable_processors(void);

/* `threads` includes the caller's; 0 means one for each usable processor. */
rf_status rf_pool_create(rf_pool **out, size_t threads, rf_error *err);
void rf_pool_destroy(rf_pool *pool);
size_t rf_pool_threads(const rf_pool *pool);

/* Starts jobs 0 to count - 1 in order and waits for them. A failure stops
 * further starts, and the lowest failed job is the one reported, so the error
 * too is the same at any thread count. One caller at a time; a job must not
 * call back into its pool. A NULL pool has just the caller's thread. */
rf_status rf_pool_run(rf_pool *pool, size_t count, rf_job_fn *fn, void *context,
                      rf_error *err);

#endif
