#include "spectral/verify.h"

#include <math.h>
#include <string.h>

#include "backends/sentry.h"
#include "core/memory.h"
#include "core/random.h"
#include "spectral/spectrum.h"

/* Of what has been in float64 throughout. */
#define EXACT_TOLERANCE 1e-11

/* A spectrum's probe has these, each as long as the layer's shorter side. */
enum { PROBE, ECHO, ANSWER, VECTORS };

static double *vector_of(const rf_spectrum *s, size_t which)
{
    return s->probe + which * rf_tensor_side(s->tensor);
}

static rf_status make_probe(rf_spectrum *s, rf_error *err)
{
    s->probe = rf_calloc(VECTORS * rf_tensor_side(s->tensor), sizeof *s->probe);
    return s->probe ? RF_OK : rf_fail_nomem(err);
}

/* From 1 to 2 either way, so that no value goes unseen. */
static void draw(double *x, size_t count, const char *name)
{
    rf_random random = rf_random_stream(0, "probe", count, name);
    for (size_t i = 0; i < count; i++) {
        double value = 2 * rf_random_uniform(&random) - 1;
        x[i] = value + copysign(1, value);
    }
}

static void apply(double *out, rf_operand matrix, double *x)
{
    rf_sums_set((rf_sums){out}, matrix, (rf_sums){x});
}

static double distance(const double *x, const double *y, size_t count)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (x[i] - y[i]) * (x[i] - y[i]);
    return sqrt(squares);
}

static rf_status listen(const rf_spectrum *s, rf_error *err)
{
    const rf_tensor *t = s->tensor;
    rf_operand a = rf_operand_of(t->data, rf_tensor_rows(t), rf_tensor_cols(t));
    if (a.rows > a.cols)
        a = rf_operand_turned(a);
    double *across = rf_malloc(a.cols, sizeof *across);
    if (!across)
        return rf_fail_nomem(err);
    apply(across, rf_operand_turned(a), vector_of(s, PROBE));
    apply(vector_of(s, ECHO), a, across);
    free(across);
    return RF_OK;
}

/* ---- The three checks ---------------------------------------------------- */

/* It is from trials of float32 solvers, not from a proof. */
static double float_tolerance(const rf_spectrum *s, const rf_backend *backend)
{
    return fmax(100, 10 * sqrt((double)rf_spectrum_long_side(s))) * 0x1p-24 +
           8 * backend->sentry->input_error;
}

/* What the distance of an echo from another is measured against. */
static double echo_scale(const rf_spectrum *s)
{
    return 2 * s->values[0] * s->norm;
}

static bool values_are_sound(const rf_spectrum *s, double tolerance)
{
    double squares = 0, whole = s->norm * s->norm;
    for (size_t i = 0; i < s->count; i++) {
        if (!(s->values[i] >= 0) || (i && s->values[i] > s->values[i - 1]))
            return false;
        squares += s->values[i] * s->values[i];
    }
    return s->count == rf_tensor_side(s->tensor)
               ? fabs(squares - whole) <= tolerance * whole
               : squares <= (1 + tolerance) * whole;
}

static rf_status check_basis(bool *sound, const rf_spectrum *s,
                             rf_operand basis, double tolerance, rf_error *err)
{
    size_t count = basis.rows;
    double *z = rf_malloc(2 * count + basis.cols, sizeof *z);
    if (!z)
        return rf_fail_nomem(err);
    double *back = z + count, *spread = back + count;
    draw(z, count, s->tensor->name);
    apply(spread, rf_operand_turned(basis), z);
    apply(back, basis, spread);
    *sound = distance(back, z, count) <= tolerance * 1.5 * sqrt((double)count);

    apply(z, basis, vector_of(s, PROBE));
    for (size_t i = 0; i < count; i++)
        z[i] *= s->values[i] * s->values[i];
    apply(back, basis, vector_of(s, ECHO));
    *sound &= distance(back, z, count) <= tolerance * echo_scale(s);
    free(z);
    return RF_OK;
}

static rf_status check_reduction(bool *sound, const rf_spectrum *s,
                                 rf_error *err)
{
    RF_TRY(listen(s, err));
    *sound =
        values_are_sound(s, EXACT_TOLERANCE) &&
        distance(vector_of(s, ANSWER), vector_of(s, ECHO),
                 rf_tensor_side(s->tensor)) <= EXACT_TOLERANCE * echo_scale(s);
    return RF_OK;
}

/* The probe lies in the basis's span, where even a randomized one is exact. */
static rf_status check_whole(bool *sound, rf_spectrum *s, double tolerance,
                             rf_error *err)
{
    rf_operand basis =
        rf_operand_of(s->basis.host, s->count, rf_tensor_side(s->tensor));
    RF_TRY(make_probe(s, err));
    draw(vector_of(s, ANSWER), s->count, s->tensor->name);
    apply(vector_of(s, PROBE), rf_operand_turned(basis), vector_of(s, ANSWER));
    RF_TRY(listen(s, err));
    RF_TRY(check_basis(sound, s, basis, tolerance, err));
    *sound &= values_are_sound(s, tolerance);
    return RF_OK;
}

/* ---- Trying again -------------------------------------------------------- */

typedef enum { FIRST_TRY, SECOND_TRY, OTHER_WAY, NO_WAY } resort;

/* Work in parts, any run of which can be done, and any one checked. */
typedef struct errand errand;
struct errand {
    const rf_backend *backend;
    size_t count;
    rf_status (*run)(const errand *e, rf_span parts, resort how, rf_error *err);
    rf_status (*check)(bool *sound, const errand *e, size_t part,
                       rf_error *err);
    const char *(*name)(const errand *e, size_t part);
    bool *sound; /* by part */
};

static rf_status check_part(void *context, size_t part, size_t worker,
                            rf_error *err)
{
    const errand *e = context;
    e->backend->sentry->checks++;
    return e->check(&e->sound[part], e, part, err);
}

/* A solver that meets a NaN may give up, which leaves the parts unsound. */
static rf_status run_and_check(errand *e, rf_span parts, resort how,
                               rf_error *err)
{
    rf_status st = e->run(e, parts, how, err);
    if (st != RF_OK)
        return st == RF_ENUMERIC ? RF_OK : st;
    return parts.count == 1
               ? check_part(e, parts.first, 0, err)
               : rf_pool_run(e->backend->pool, parts.count, check_part, e, err);
}

static rf_status mend(errand *e, size_t part, rf_error *err)
{
    for (resort how = SECOND_TRY; !e->sound[part]; how++) {
        if (how == NO_WAY)
            return rf_fail(
                err, RF_EFAULT,
                "tensor '%s': its SVD came out wrong three times, by "
                "two solvers, so the hardware is faulty; have it "
                "tested",
                e->name(e, part));
        RF_TRY(run_and_check(e, (rf_span){part, 1}, how, err));
    }
    return RF_OK;
}

static rf_status run_errand(errand *e, rf_error *err)
{
    rf_sentry *sentry = e->backend->sentry;
    rf_span all = {0, e->count};
    if (!sentry || e->count == 0)
        return e->run(e, all, FIRST_TRY, err);
    e->sound = rf_calloc(e->count, sizeof *e->sound);
    rf_status st =
        e->sound ? run_and_check(e, all, FIRST_TRY, err) : rf_fail_nomem(err);
    bool counted = false;
    for (size_t part = 0; st == RF_OK && part < e->count; part++) {
        sentry->suspects += !e->sound[part];
        if (!e->sound[part] && !counted)
            rf_sentry_confirm(sentry, e->name(e, part));
        counted |= !e->sound[part]; /* one fault may spoil a whole batch */
        st = mend(e, part, err);
    }
    free(e->sound);
    return st;
}

/* ---- Spectra ------------------------------------------------------------- */

typedef struct {
    errand errand;
    rf_spectrum *spectra;
    rf_route_fn *usual, *other;
    const void *context;
} solving;

static rf_status solve(const errand *e, rf_span parts, resort how,
                       rf_error *err)
{
    const solving *s = (const solving *)e;
    if (how != FIRST_TRY)
        rf_spectrum_clear(&s->spectra[parts.first], e->backend);
    return (how == OTHER_WAY ? s->other : s->usual)(
        s->spectra + parts.first, parts.count, e->backend, s->context, err);
}

static rf_status check_solved(bool *sound, const errand *e, size_t part,
                              rf_error *err)
{
    rf_spectrum *s = &((const solving *)e)->spectra[part];
    return s->reduction
               ? check_reduction(sound, s, err)
               : check_whole(sound, s, float_tolerance(s, e->backend), err);
}

static const char *name_solved(const errand *e, size_t part)
{
    return ((const solving *)e)->spectra[part].tensor->name;
}

rf_status rf_spectra_solve(rf_spectrum *spectra, size_t count,
                           const rf_backend *backend, rf_route_fn *usual,
                           rf_route_fn *other, const void *context,
                           rf_error *err)
{
    solving s = {{backend, count, solve, check_solved, name_solved},
                 spectra,
                 usual,
                 other,
                 context};
    return run_errand(&s.errand, err);
}

rf_status rf_spectrum_pose(rf_gram_svd *job, rf_spectrum *s,
                           const rf_backend *backend, rf_error *err)
{
    if (!backend->sentry)
        return RF_OK;
    RF_TRY(make_probe(s, err));
    draw(vector_of(s, PROBE), rf_tensor_side(s->tensor), s->tensor->name);
    job->probe = vector_of(s, PROBE);
    job->echo = vector_of(s, ANSWER);
    return RF_OK;
}

/* ---- Deferred vectors ---------------------------------------------------- */

typedef struct {
    errand errand;
    rf_gram_svd *jobs;
    const rf_spectrum **spectra;
} resuming;

static rf_status start_over(const rf_gram_svd *job, const rf_spectrum *s,
                            const rf_backend *backend, rf_error *err)
{
    rf_spectrum fresh = {s->tensor, s->weights, job->count};
    rf_status st = rf_route_gram(&fresh, 1, backend, NULL, err);
    if (st == RF_OK)
        memcpy(backend->host_of(job->vectors), fresh.basis.host,
               job->count * rf_tensor_side(s->tensor) * sizeof(float));
    rf_spectrum_clear(&fresh, backend);
    return st;
}

static rf_status resume(const errand *e, rf_span parts, resort how,
                        rf_error *err)
{
    const resuming *r = (const resuming *)e;
    rf_gram_svd *jobs = r->jobs + parts.first;
    return how == OTHER_WAY
               ? start_over(jobs, r->spectra[parts.first], e->backend, err)
               : e->backend->gram_vectors(e->backend, jobs, parts.count, err);
}

static rf_status check_resumed(bool *sound, const errand *e, size_t part,
                               rf_error *err)
{
    const resuming *r = (const resuming *)e;
    const rf_spectrum *s = r->spectra[part];
    return check_basis(sound, s,
                       rf_operand_of(e->backend->host_of(r->jobs[part].vectors),
                                     r->jobs[part].count,
                                     rf_tensor_side(s->tensor)),
                       float_tolerance(s, e->backend), err);
}

static const char *name_resumed(const errand *e, size_t part)
{
    return ((const resuming *)e)->jobs[part].name;
}

rf_status rf_spectra_resume(rf_gram_svd *jobs, const rf_spectrum **spectra,
                            size_t count, const rf_backend *backend,
                            rf_error *err)
{
    resuming r = {
        {backend, count, resume, check_resumed, name_resumed}, jobs, spectra};
    return run_errand(&r.errand, err);
}
