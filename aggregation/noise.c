#include "aggregation/noise.h"

#include <math.h>
#include <sodium.h>

#include "core/memory.h"

/* The values that one key from the system is stretched to, by ChaCha20. */
#define RUN ((size_t)4096)

rf_status rf_noise_begin(rf_error *err)
{
    return sodium_init() >= 0
               ? RF_OK
               : rf_fail(err, RF_EIO, "the system gives no secure randomness");
}

static double uniform(uint64_t bits)
{
    return ((double)bits + 0.5) * 0x1p-64;
}

bool rf_secret_toss(double rate)
{
    uint64_t bits;
    randombytes_buf(&bits, sizeof bits);
    return uniform(bits) <= rate;
}

/* By Box and Muller's transform. The sum is taken in float64 and then rounded,
 * so its last bits show nothing of how the noise was made. */
static void add_to_run(float *values, size_t count, double deviation)
{
    unsigned char key[randombytes_SEEDBYTES];
    uint64_t bits[RUN];
    size_t size = rf_round_up(count, 2) * sizeof *bits;
    randombytes_buf(key, sizeof key);
    randombytes_buf_deterministic(bits, size, key);
    for (size_t i = 0; i < count; i += 2) {
        double radius = deviation * sqrt(-2 * log(uniform(bits[i]))),
               angle = 2 * M_PI * uniform(bits[i + 1]);
        values[i] = (float)(values[i] + radius * cos(angle));
        if (i + 1 < count)
            values[i + 1] = (float)(values[i + 1] + radius * sin(angle));
    }
    sodium_memzero(key, sizeof key);
    sodium_memzero(bits, size);
}

typedef struct {
    const rf_aggregation *a;
    double deviation;
} dose;

static rf_status add_to_layer(void *context, size_t job, size_t worker,
                              rf_error *err)
{
    const dose *d = context;
    const rf_tensor *t = &d->a->model->tensors[d->a->layers[job]];
    size_t count = rf_tensor_trains(t) ? rf_tensor_values(t, 0) : 0;
    for (size_t at = 0; at < count; at += RUN)
        add_to_run((float *)t->data + at, rf_min(RUN, count - at),
                   d->deviation);
    return RF_OK;
}

rf_status rf_noise_add(const rf_aggregation *a, double deviation, rf_error *err)
{
    RF_TRY(rf_noise_begin(err));
    return rf_pool_run(a->backend->pool, a->layer_count, add_to_layer,
                       &(dose){a, deviation}, err);
}
