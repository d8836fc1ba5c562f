#include "core/pool.h"

#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <string.h>

#include "core/memory.h"

struct rf_pool {
    pthread_mutex_t lock;
    pthread_cond_t work_posted, work_done;
    pthread_t helpers[RF_MAX_THREADS - 1];
    size_t helper_count, named; /* `named` helpers have taken a number */
    bool closing;

    rf_job_fn *fn;
    void *context;
    size_t count, next, running;
    size_t failed_job;
    rf_status status;
    rf_error error;
};

/* Called, and returns, with the lock held. */
static void take_jobs(rf_pool *pool, size_t worker)
{
    while (pool->next < pool->count) {
        size_t job = pool->next++;
        pool->running++;
        pthread_mutex_unlock(&pool->lock);

        rf_error err;
        rf_status st = pool->fn(pool->context, job, worker, &err);

        pthread_mutex_lock(&pool->lock);
        if (st != RF_OK && job < pool->failed_job) {
            pool->failed_job = job;
            pool->status = st;
            pool->error = err;
            pool->next = pool->count;
        }
        if (--pool->running == 0)
            pthread_cond_signal(&pool->work_done);
    }
}

static void *help(void *argument)
{
    rf_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    size_t worker = ++pool->named;
    for (take_jobs(pool, worker); !pool->closing; take_jobs(pool, worker))
        pthread_cond_wait(&pool->work_posted, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

size_t rf_usable_processors(void)
{
    cpu_set_t set;
    return sched_getaffinity(0, sizeof set, &set) == 0 ? (size_t)CPU_COUNT(&set)
                                                       : 1;
}

rf_status rf_pool_create(rf_pool **out, size_t threads, rf_error *err)
{
    if (threads > RF_MAX_THREADS)
        return rf_fail(err, RF_EINVAL, "%zu threads: the limit is %d", threads,
                       RF_MAX_THREADS);
    if (threads == 0)
        threads = rf_min(rf_usable_processors(), RF_MAX_THREADS);

    rf_pool *pool = rf_calloc(1, sizeof *pool);
    if (!pool)
        return rf_fail_nomem(err);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->work_posted, NULL);
    pthread_cond_init(&pool->work_done, NULL);

    for (; pool->helper_count + 1 < threads; pool->helper_count++) {
        int code = pthread_create(&pool->helpers[pool->helper_count], NULL,
                                  help, pool);
        if (code != 0) {
            rf_pool_destroy(pool);
            return rf_fail(err, RF_ENOMEM, "cannot start %zu threads: %s",
                           threads, strerror(code));
        }
    }
    *out = pool;
    return RF_OK;
}

void rf_pool_destroy(rf_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->work_posted);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->helper_count; i++)
        pthread_join(pool->helpers[i], NULL);
    pthread_cond_destroy(&pool->work_done);
    pthread_cond_destroy(&pool->work_posted);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

size_t rf_pool_threads(const rf_pool *pool)
{
    return pool ? pool->helper_count + 1 : 1;
}

rf_status rf_pool_run(rf_pool *pool, size_t count, rf_job_fn *fn, void *context,
                      rf_error *err)
{
    if (!pool) {
        for (size_t job = 0; job < count; job++)
            RF_TRY(fn(context, job, 0, err));
        return RF_OK;
    }
    pthread_mutex_lock(&pool->lock);
    assert(pool->running == 0);
    pool->fn = fn;
    pool->context = context;
    pool->count = count;
    pool->next = 0;
    pool->failed_job = SIZE_MAX;
    pool->status = RF_OK;
    if (count > 1)
        pthread_cond_broadcast(&pool->work_posted);

    take_jobs(pool, 0);
    while (pool->running > 0)
        pthread_cond_wait(&pool->work_done, &pool->lock);
    rf_status st = pool->status;
    if (st != RF_OK)
        *err = pool->error;
    pthread_mutex_unlock(&pool->lock);
    return st;
}
