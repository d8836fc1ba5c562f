/* The pool of threads. */
#include <sched.h>
#include <stdatomic.h>

#include "core/pool.h"
#include "tests/support/check.h"

enum { JOBS = 500, EARLY = 40, LATE = 41 };

static const size_t thread_counts[] = {1, 2, 8};

typedef struct {
    size_t threads;
    atomic_int runs[JOBS];
    atomic_bool occupied[RF_MAX_THREADS];
} tally;

static rf_status count_run(void *context, size_t job, size_t worker,
                           rf_error *error)
{
    tally *t = context;
    if (worker >= t->threads || atomic_exchange(&t->occupied[worker], true))
        return rf_fail(error, RF_EINVAL, "worker %zu is not free", worker);
    t->runs[job]++;
    if (job % 100 == 0)
        sched_yield();
    t->occupied[worker] = false;
    return RF_OK;
}

/* Given a second thread, the early job holds on until the late one has run. */
static rf_status fail_twice(void *context, size_t job, size_t worker,
                            rf_error *error)
{
    tally *t = context;
    while (job == EARLY && t->threads > 1 && !t->runs[LATE])
        sched_yield();
    t->runs[job]++;
    if (job == EARLY || job == LATE)
        return rf_fail(error, job == EARLY ? RF_EIO : RF_EINVAL, "job %zu",
                       job);
    return RF_OK;
}

static rf_pool *pool_of(size_t threads)
{
    rf_pool *pool;
    CHECK_OK(rf_pool_create(&pool, threads, &err));
    return pool;
}

static void test_every_job_runs_once_on_a_free_worker(void **state)
{
    const size_t counts[] = {JOBS, 0, 1, 2, 7, JOBS};
    for (size_t i = 0; i < RF_COUNT(thread_counts); i++) {
        rf_pool *pool = pool_of(thread_counts[i]);
        CHECK(rf_pool_threads(pool) == thread_counts[i]);
        for (size_t j = 0; j < RF_COUNT(counts); j++) {
            tally t = {.threads = thread_counts[i]};
            CHECK_OK(rf_pool_run(pool, counts[j], count_run, &t, &err));
            for (size_t job = 0; job < JOBS; job++)
                CHECK(t.runs[job] == (job < counts[j]));
        }
        rf_pool_destroy(pool);
    }
}

static void test_the_lowest_failure_is_reported_and_then_forgotten(void **state)
{
    for (size_t i = 0; i < RF_COUNT(thread_counts); i++) {
        rf_pool *pool = pool_of(thread_counts[i]);
        for (int repeat = 0; repeat < 10; repeat++) {
            tally t = {.threads = thread_counts[i]};
            CHECK_FAILS(rf_pool_run(pool, JOBS, fail_twice, &t, &err), RF_EIO,
                        "job 40");
            CHECK_OK(rf_pool_run(pool, 3, count_run, &t, &err));
        }
        rf_pool_destroy(pool);
    }
}

static void test_a_failure_stops_further_starts(void **state)
{
    rf_pool *pool = pool_of(1);
    tally t = {.threads = 1};
    CHECK(rf_pool_run(pool, JOBS, fail_twice, &t, &err) == RF_EIO);
    for (size_t job = 0; job < JOBS; job++)
        CHECK(t.runs[job] == (job <= EARLY));
    rf_pool_destroy(pool);
}

static void test_the_thread_count_has_a_default_and_a_limit(void **state)
{
    cpu_set_t usable;
    CHECK(sched_getaffinity(0, sizeof usable, &usable) == 0);
    rf_pool *pool = pool_of(0);
    CHECK(rf_pool_threads(pool) ==
          rf_min((size_t)CPU_COUNT(&usable), RF_MAX_THREADS));
    rf_pool_destroy(pool);
    rf_pool_destroy(pool_of(RF_MAX_THREADS));
    CHECK_FAILS(rf_pool_create(&pool, RF_MAX_THREADS + 1, &err), RF_EINVAL,
                "65 threads");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_job_runs_once_on_a_free_worker),
        cmocka_unit_test(
            test_the_lowest_failure_is_reported_and_then_forgotten),
        cmocka_unit_test(test_a_failure_stops_further_starts),
        cmocka_unit_test(test_the_thread_count_has_a_default_and_a_limit),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
