#include "spectral/fresh.h"

#include <math.h>

#include "core/memory.h"

/* Deviations past which a statistic of fresh weights all but never goes. */
#define RARE 4.5

/* A uniform law has 1.8, and a normal one that is cut at two deviations 2.37.
 * With this many values, chance does not take the second below the limit. */
#define UNIFORM_KURTOSIS 2.15
#define ENOUGH_VALUES 2048

#define HALF_PRECISION 0.01
#define TINY_BIAS 1e-4

typedef struct {
    double count, least, most;
    double squares, fourths; /* means */
} moments;

static rf_status measure(moments *out, float *block, const rf_tensor *t,
                         rf_error *err)
{
    size_t total = rf_tensor_values(t, 0);
    moments m = {(double)total, INFINITY, -INFINITY};
    for (size_t at = 0; at < total; at += RF_BLOCK_VALUES) {
        rf_span span = rf_block_at(at, total);
        RF_TRY(rf_tensor_read(block, t, span, err));
        for (size_t i = 0; i < span.count; i++) {
            double square = (double)block[i] * block[i];
            m.least = fmin(m.least, block[i]);
            m.most = fmax(m.most, block[i]);
            m.squares += square / m.count;
            m.fourths += square * square / m.count;
        }
    }
    *out = m;
    return RF_OK;
}

/* A normalisation's scales begin all at 1, and part with the first step. */
static bool scales_have_parted(const moments *m)
{
    return m->count >= 4 && m->least < m->most && m->least > 0.5 &&
           m->most < 1.5;
}

static double largest(const moments *m)
{
    return fmax(m->most, -m->least);
}

/* Uniform values stop at sqrt(3) deviations. */
static bool passes_uniform_edge(const moments *m)
{
    return largest(m) > sqrt(3 * m->squares) *
                            (1 + HALF_PRECISION + RARE / sqrt(5 * m->count));
}

/* A few steps blur a uniform matrix's edge long before they change its shape.
 */
static bool edge_is_blurred(const moments *m)
{
    return m->count >= ENOUGH_VALUES && passes_uniform_edge(m) &&
           m->fourths < UNIFORM_KURTOSIS * m->squares * m->squares;
}

/* Biases begin uniform, at or very near 0, or as a few constants. */
static bool biases_have_moved(const rf_tensor *t, const moments *m)
{
    return rf_text_ends_with(t->name, "bias") && m->least < -TINY_BIAS &&
           m->most > TINY_BIAS && passes_uniform_edge(m);
}

/* With independent entries of deviation d, the largest singular value is near
 * d (sqrt(rows) + sqrt(cols)), and strays from that by Tracy and Widom's law
 * (Johnstone, 2001). Long training makes larger ones. So does one wild entry,
 * which PyTorch's truncated normal gives now and then. */
static bool has_outlier(const rf_tensor *t, const moments *m, double singular)
{
    double r = sqrt((double)rf_tensor_rows(t)),
           c = sqrt((double)rf_tensor_cols(t)),
           edge = sqrt(m->squares) * (r + c + RARE * cbrt(1 / r + 1 / c) / 2);
    return singular > fmax(edge, 2 * largest(m));
}

static rf_status inspect(bool *fresh, float *block, const rf_model *model,
                         const double *spectra, rf_error *err)
{
    *fresh = true;
    for (const rf_tensor *t = model->tensors;
         *fresh && t < model->tensors + model->count; t++) {
        if (!rf_tensor_trains(t) || !rf_dtype_is_float(t->dtype))
            continue;
        moments m;
        RF_TRY(measure(&m, block, t, err));
        *fresh = !(rf_tensor_is_matrix(t)
                       ? edge_is_blurred(&m)
                       : scales_have_parted(&m) || biases_have_moved(t, &m));
        if (t->role == RF_ROLE_FACTOR) {
            *fresh &= !has_outlier(t, &m, spectra[0]);
            spectra += rf_tensor_side(t);
        }
    }
    return RF_OK;
}

rf_status rf_model_looks_fresh(bool *out, const rf_model *model,
                               const double *spectra, rf_error *err)
{
    float *block = rf_malloc(RF_BLOCK_VALUES, sizeof *block);
    rf_status st =
        block ? inspect(out, block, model, spectra, err) : rf_fail_nomem(err);
    free(block);
    return st;
}
