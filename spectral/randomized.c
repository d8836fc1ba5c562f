#include <math.h>

#include "core/memory.h"
#include "core/random.h"
#include "spectral/spectrum.h"
#include "spectral/verify.h"

#define OVERSAMPLING 10
#define POWER_ITERATIONS 2

typedef enum { SHORT, LONG } side;

/* A subspace of one layer A (short, long), seen from both of its sides. */
typedef struct {
    size_t width;
    size_t length[2];  /* by side */
    rf_array rows[2];  /* by side: (width, length) */
    rf_array rotation; /* (count, width) */

    /* The norm given to the rows: a power of two near 1 / sqrt(|A|), so that
     * both they and their products with A stay well inside float32. */
    float scale;
} sketch;

typedef struct {
    uint64_t seed, round;
} stream_key;

typedef struct {
    rf_spectrum *spectra;
    sketch *sketches;
    size_t count;
    const rf_backend *backend;
    stream_key key;
    rf_product *products;
    rf_orthogonalization *bases;
    rf_gram_svd *svds;
} batch;

static rf_status draw_start(void *context, size_t index, size_t worker,
                            rf_error *err)
{
    const batch *b = context;
    const rf_tensor *t = b->spectra[index].tensor;
    sketch *k = &b->sketches[index];
    int exponent;
    frexp(b->spectra[index].norm, &exponent);
    k->scale = ldexpf(1, -exponent / 2);

    /* Uniform entries find a range as well as Gaussian ones, and cost less. */
    rf_random random =
        rf_random_stream(b->key.seed, "sketch", b->key.round, t->name);
    for (size_t i = 0; i < k->width * k->length[LONG]; i++)
        k->rows[LONG].host[i] =
            (float)(rf_random_uniform(&random) - 0.5) * k->scale;
    return RF_OK;
}

static rf_status start(batch *b, rf_error *err)
{
    for (size_t i = 0; i < b->count; i++) {
        const rf_spectrum *s = &b->spectra[i];
        sketch *k = &b->sketches[i];
        k->length[SHORT] = rf_tensor_side(s->tensor);
        k->length[LONG] = rf_spectrum_long_side(s);
        k->width = rf_min(s->count + OVERSAMPLING, k->length[SHORT]);
        for (side at = SHORT; at <= LONG; at++)
            RF_TRY(rf_array_init(&k->rows[at], b->backend, NULL,
                                 k->width * k->length[at], err));
        RF_TRY(rf_array_init(&k->rotation, b->backend, NULL,
                             s->count * k->width, err));
    }
    RF_TRY(rf_pool_run(b->backend->pool, b->count, draw_start, b, err));
    for (const sketch *k = b->sketches; k < b->sketches + b->count; k++)
        RF_TRY(b->backend->push(b->backend, k->rows[LONG].buffer,
                                k->width * k->length[LONG], err));
    return RF_OK;
}

/* Carries every sketch through its layer to side `to`. */
static rf_status cross(const batch *b, side to, rf_error *err)
{
    for (size_t i = 0; i < b->count; i++) {
        const sketch *k = &b->sketches[i];
        rf_buffer *narrow = k->rows[SHORT].buffer, *wide = k->rows[LONG].buffer;
        b->products[i] =
            to == LONG
                ? rf_spectrum_to_long(wide, &b->spectra[i], narrow, k->width)
                : rf_spectrum_to_short(narrow, &b->spectra[i], wide, k->width);
    }
    return b->backend->multiply(b->backend, b->products, b->count, err);
}

static rf_status orthogonalize(const batch *b, side at, rf_error *err)
{
    for (size_t i = 0; i < b->count; i++) {
        const sketch *k = &b->sketches[i];
        b->bases[i] = (rf_orthogonalization){k->rows[at].buffer, k->width,
                                             k->length[at], k->scale};
    }
    return b->backend->orthogonalize(b->backend, b->bases, b->count, err);
}

/* With Q the short rows and Q A the long ones, the exact SVD of the small Q A
 * turns Q into singular vectors. */
static rf_status rotate(const batch *b, rf_error *err)
{
    for (size_t i = 0; i < b->count; i++) {
        const rf_spectrum *s = &b->spectra[i];
        const sketch *k = &b->sketches[i];
        b->svds[i] = (rf_gram_svd){
            .name = s->tensor->name,
            .a = k->rows[LONG].buffer,
            .rows = k->width,
            .cols = k->length[LONG],
            .count = s->count,
            .values = s->values,
            .vectors = k->rotation.buffer,
        };
        b->products[i] = (rf_product){
            .c = s->basis.buffer,
            .a = k->rotation.buffer,
            .b = k->rows[SHORT].buffer,
            .m = s->count,
            .n = k->length[SHORT],
            .k = k->width,
            .lda = k->width,
            .ldb = k->length[SHORT],
            .alpha = 1 / k->scale,
        };
    }
    RF_TRY(b->backend->gram_svd(b->backend, b->svds, b->count, err));
    for (size_t i = 0; i < b->count; i++)
        for (size_t j = 0; j < b->spectra[i].count; j++)
            b->spectra[i].values[j] /= b->sketches[i].scale;
    return b->backend->multiply(b->backend, b->products, b->count, err);
}

static rf_status decompose(batch *b, rf_error *err)
{
    if (!b->sketches || !b->products || !b->bases || !b->svds)
        return rf_fail_nomem(err);
    RF_TRY(rf_spectra_begin(b->spectra, b->count, true, b->backend, err));
    RF_TRY(start(b, err));
    for (int pass = 0; pass <= POWER_ITERATIONS; pass++) {
        if (pass > 0)
            RF_TRY(orthogonalize(b, LONG, err));
        RF_TRY(cross(b, SHORT, err));
        RF_TRY(orthogonalize(b, SHORT, err));
        RF_TRY(cross(b, LONG, err));
    }
    RF_TRY(rotate(b, err));
    return rf_spectra_finish(b->spectra, b->count, b->backend, err);
}

static rf_status iterate(rf_spectrum *spectra, size_t count,
                         const rf_backend *backend, const void *context,
                         rf_error *err)
{
    const stream_key *key = context;
    batch b = {
        .spectra = spectra,
        .sketches = rf_calloc(count, sizeof *b.sketches),
        .count = count,
        .backend = backend,
        .key = *key,
        .products = rf_malloc(count, sizeof *b.products),
        .bases = rf_malloc(count, sizeof *b.bases),
        .svds = rf_malloc(count, sizeof *b.svds),
    };
    rf_status st = decompose(&b, err);
    for (size_t i = 0; b.sketches && i < count; i++) {
        rf_array_clear(&b.sketches[i].rows[SHORT], backend);
        rf_array_clear(&b.sketches[i].rows[LONG], backend);
        rf_array_clear(&b.sketches[i].rotation, backend);
    }
    free(b.sketches);
    free(b.products);
    free(b.bases);
    free(b.svds);
    return st;
}

rf_status rf_svd_randomized(rf_spectrum *spectra, size_t count,
                            const rf_backend *backend, uint64_t seed,
                            uint64_t round, rf_error *err)
{
    return rf_spectra_solve(spectra, count, backend, iterate, rf_route_gram,
                            &(stream_key){seed, round}, err);
}
