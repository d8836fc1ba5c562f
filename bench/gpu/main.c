/* `make gpu-check`: checks the CUDA module on each GPU of this machine, and
 * then times it on the first. It exits with 1 if a result is wrong, and with 2
 * if it could check nothing. A missed aim is reported, but is no failure. */
#include <stdio.h>
#include <string.h>

#include "bench/gpu/check.h"
#include "core/memory.h"

#define SHRINK 32

static const char usage[] =
    "usage: gpu-check [--checks-only] [--small]\n"
    "  --checks-only  time nothing, and shrink the large layers\n"
    "  --small        shrink the large layers, the timed ones too\n";

typedef struct {
    const char *name;
    check_fn *run;
    int variant;
} check;

static const check on_each_gpu[] = {
    {"push and pull", check_transfers},
    {"multiply", check_products, false},
    {"multiply with TF32", check_products, true},
    {"multiply, large", check_large_product},
    {"pushes between products", check_overlap},
    {"orthogonalize", check_orthogonalize},
    {"Gram SVD and terms", check_svd, GRAM},
    {"polar SVD and terms", check_svd, POLAR},
    {"randomized SVD and terms", check_svd, RANDOMIZED},
    {"Gram SVD, large and twice", check_large_svd, GRAM},
    {"polar SVD, large and twice", check_large_svd, POLAR},
    {"randomized SVD, large and twice", check_large_svd, RANDOMIZED},
    {"fedhm", check_rule, RF_FEDHM},
    {"factors", check_rule, RF_FACTORS},
    {"delta", check_rule, RF_DELTA},
    {"class-means", check_rule, RF_CLASS_MEANS},
    {"fedhm, large", check_large_fold},
    {"fault checks raise no false alarm", check_false_alarms},
};

static const check across_gpus[] = {
    {"NCCL refuses two ranks on one GPU", check_sharing},
    {"NCCL sends and broadcasts", check_collectives},
    {"NCCL lets go of a broken job", check_breaking},
};

typedef struct {
    size_t passed, skipped, failed;
} tally;

static void record(tally *t, const char *name, rf_status st,
                   const rf_error *err)
{
    if (st == RF_OK)
        printf("ok       %s\n", name);
    else
        printf("%-8s %s: %s\n", st == SKIPPED ? "skipped" : "FAILED", name,
               err->message);
    ++*(st == RF_OK ? &t->passed : st == SKIPPED ? &t->skipped : &t->failed);
}

static void run_checks(tally *t, const subject *s, const check *checks,
                       size_t count)
{
    for (const check *c = checks; c < checks + count; c++) {
        rf_error err;
        record(t, c->name, c->run(s, c->variant, &err), &err);
    }
}

static void print_driver(void)
{
    char line[256];
    FILE *file = fopen("/proc/driver/nvidia/version", "r");
    printf("Driver: %s",
           file && fgets(line, sizeof line, file) ? line : "unknown\n");
    if (file)
        fclose(file);
}

static rf_status open_gpu(subject *s, size_t device, rf_error *err)
{
    s->device = device;
    return s->cuda->open(&s->gpu, s->reference.pool, device, false, err);
}

static rf_status check_gpu(tally *t, subject *s, size_t device, rf_error *err)
{
    rf_gpu gpu;
    RF_TRY(s->cuda->describe(&gpu, device, err));
    printf("\nGPU %zu: %s, compute capability %d.%d, %.1f GiB\n", device,
           gpu.name, gpu.major, gpu.minor,
           (double)gpu.memory_bytes / (1 << 30));
    RF_TRY(open_gpu(s, device, err));
    run_checks(t, s, on_each_gpu, RF_COUNT(on_each_gpu));
    s->gpu.close(&s->gpu);
    return RF_OK;
}

static rf_status time_gpu(subject *s, rf_error *err)
{
    RF_TRY(open_gpu(s, 0, err));
    rf_status st = report_times(s, err);
    s->gpu.close(&s->gpu);
    return st;
}

static tally check_all(subject *s, bool timed)
{
    tally t = {0};
    rf_error err;
    print_driver();
    for (size_t device = 0; device < s->device_count; device++) {
        rf_status st = check_gpu(&t, s, device, &err);
        if (st != RF_OK)
            record(&t, "opening it", st, &err);
    }
    puts("\nAcross GPUs");
    run_checks(&t, s, across_gpus, RF_COUNT(across_gpus));
    if (timed)
        record(&t, "the results that were timed", time_gpu(s, &err), &err);
    return t;
}

static rf_status start(subject *s, rf_error *err)
{
    const void *table;
    rf_pool *pool;
    RF_TRY(rf_module_load(&table, "cuda", err));
    s->cuda = table;
    RF_TRY(s->cuda->count(&s->device_count, err));
    RF_TRY(rf_pool_create(&pool, 0, err));
    s->reference = rf_backend_reference(pool);
    return RF_OK;
}

int main(int argc, char **argv)
{
    bool timed = true;
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "--checks-only") == 0) {
            timed = false;
        } else if (strcmp(argv[i], "--small") != 0) {
            fputs(usage, stderr);
            return 2;
        }
    setvbuf(stdout, NULL, _IOLBF, 0);

    subject s = {.shrink = argc > 1 ? SHRINK : 1};
    rf_error err;
    if (start(&s, &err) != RF_OK) {
        fprintf(stderr, "gpu-check: nothing was checked: %s\n", err.message);
        return 2;
    }
    tally t = check_all(&s, timed);
    printf("\n%zu passed, %zu skipped, %zu failed\n", t.passed, t.skipped,
           t.failed);
    rf_pool_destroy(s.reference.pool);
    return t.failed > 0;
}
