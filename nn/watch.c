#include "nn/watch.h"

#include <stdio.h>

#include "core/memory.h"

/* Sums are taken on the stack, for this many rows of a or of b at a time. */
#define RUN ((size_t)256)

typedef struct {
    double *sums[RF_SLOT_NONE]; /* each (2, k): b's sums, and their sizes */
    uint64_t of_vectors, of_matrices;
    rf_sides largest;
} step_sums;

struct rf_checksums {
    rf_fault_policy policy;
    size_t count;
    step_sums steps[];
};

struct rf_watch {
    rf_fault_policy policy;
    const step_sums *known;
    uint64_t checks;
    rf_finding worst;

    step_sums *learnt; /* in place of all those, as the sums are taken */
    bool starved;
};

static rf_operand b_of(const rf_gemm *g)
{
    return g->transpose_b ? rf_operand_turned(rf_operand_of(g->b, g->n, g->k))
                          : rf_operand_of(g->b, g->k, g->n);
}

/* ---- The weights --------------------------------------------------------- */

/* Biases, multipliers and a norm's weights are so few that every pass can hash
 * them, which catches any change. */
static uint64_t digest_vectors(const rf_step *s, const float *weights)
{
    uint64_t digest =
        rf_digest_floats(0, weights + s->matrix.omega, s->matrix.terms);
    for (rf_parameter which = RF_WEIGHT; which <= RF_BIAS; which++)
        if (rf_step_has(s, which) &&
            (which == RF_BIAS || rf_op_is_norm(s->node->op)))
            digest = rf_digest_floats(digest, weights + s->weights[which],
                                      s->out.channels);
    return digest;
}

static uint64_t digest_matrices(const rf_step *s, const float *weights)
{
    const rf_matrix *m = &s->matrix;
    if (m->outputs == 0)
        return 0;
    uint64_t digest = rf_digest_floats(0, weights + s->weights[RF_WEIGHT],
                                       m->blocks * m->thin * m->width);
    if (m->terms)
        digest =
            rf_digest_floats(digest, weights + m->u, m->terms * m->outputs);
    return m->has_residual ? rf_digest_floats(digest, weights + m->residual,
                                              m->outputs * m->width)
                           : digest;
}

static void learn(rf_watch *w, size_t slot, const rf_gemm *g)
{
    step_sums *s = w->learnt;
    if (g->m * g->n * g->k > s->largest.m * s->largest.n * s->largest.k)
        s->largest = (rf_sides){g->m, g->n, g->k};
    if (slot == RF_SLOT_NONE || s->sums[slot])
        return;
    double *sums = s->sums[slot] = rf_malloc(2 * g->k, sizeof *sums);
    if (sums)
        rf_sums_set((rf_sums){sums, sums + g->k}, b_of(g), (rf_sums){0});
    w->starved |= !sums;
}

/* A pass that multiplies nothing shows each matrix as the kernels get it, which
 * under Winograd's method is not as it is stored. */
rf_status rf_checksums_create(rf_checksums **out, const rf_pass *pass,
                              rf_fault_policy policy, rf_error *err)
{
    const rf_program *program = pass->program;
    rf_checksums *c =
        rf_calloc(1, sizeof *c + program->step_count * sizeof *c->steps);
    if (!c)
        return rf_fail_nomem(err);
    c->policy = policy;
    c->count = program->step_count;

    rf_watch watch = {0};
    rf_pass dry = {program,
                   pass->kernels,
                   pass->weights,
                   .arena = rf_calloc(program->arena_floats, sizeof(float)),
                   .samples = program->micro_batch,
                   .watch = &watch};
    watch.starved = !dry.arena;
    for (size_t i = 0; !watch.starved && i < c->count; i++) {
        const rf_step *s = &program->steps[i];
        watch.learnt = &c->steps[i];
        watch.learnt->of_vectors = digest_vectors(s, pass->weights);
        watch.learnt->of_matrices = digest_matrices(s, pass->weights);
        rf_step_forward(&dry, s);
    }
    free(dry.arena);
    if (watch.starved) {
        rf_checksums_destroy(c);
        return rf_fail_nomem(err);
    }
    *out = c;
    return RF_OK;
}

void rf_checksums_destroy(rf_checksums *checksums)
{
    for (size_t i = 0; checksums && i < checksums->count; i++)
        for (size_t slot = 0; slot < RF_SLOT_NONE; slot++)
            free(checksums->steps[i].sums[slot]);
    free(checksums);
}

bool rf_checksums_fit(const rf_checksums *checksums, const rf_program *program,
                      const float *weights)
{
    for (size_t i = 0; i < checksums->count; i++)
        if (digest_vectors(&program->steps[i], weights) !=
                checksums->steps[i].of_vectors ||
            digest_matrices(&program->steps[i], weights) !=
                checksums->steps[i].of_matrices)
            return false;
    return true;
}

rf_sides rf_checksums_sides(const rf_checksums *checksums, size_t step)
{
    return checksums->steps[step].largest;
}

/* ---- One product --------------------------------------------------------- */

static rf_gemm rows_of(const rf_gemm *g, size_t first, size_t most)
{
    rf_gemm part = *g;
    part.a += first * g->k;
    part.c += first * g->n;
    part.m = rf_min(most, g->m - first);
    return part;
}

/* Attention multiplies by activations, whose sums nobody has stored. */
static void add_expected(rf_sums expected, const rf_gemm *g, double *stored)
{
    rf_operand a = rf_operand_of(g->a, g->m, g->k);
    if (stored) {
        rf_sums_add(expected, a, (rf_sums){stored, stored + g->k});
        return;
    }
    double sum[RUN], size[RUN];
    for (size_t first = 0; first < g->k; first += RUN) {
        size_t count = rf_min(RUN, g->k - first);
        rf_sums_set((rf_sums){sum, size},
                    rf_operand_rows(b_of(g), first, count), (rf_sums){0});
        rf_sums_add(expected,
                    rf_operand_turned(
                        rf_operand_rows(rf_operand_turned(a), first, count)),
                    (rf_sums){sum, size});
    }
}

/* At most RUN rows. They have been multiplied, unless they add to c. */
static rf_finding check_rows(const rf_pass *pass, const rf_gemm *g,
                             double *stored, const rf_tolerance *tolerance)
{
    double sum[RUN], size[RUN], actual[RUN];
    rf_sums expected = {sum, size};
    rf_sums_set(expected, rf_operand_of(g->c, g->m, g->accumulate ? g->n : 0),
                (rf_sums){0});
    if (g->accumulate)
        rf_pass_gemm(pass, *g);
    add_expected(expected, g, stored);
    rf_sums_set((rf_sums){actual}, rf_operand_of(g->c, g->m, g->n),
                (rf_sums){0});
    return rf_judge_rows(actual, expected, g->m, tolerance);
}

void rf_watch_gemm(const rf_pass *pass, size_t slot, const rf_gemm *product)
{
    rf_watch *w = pass->watch;
    if (w->learnt) {
        learn(w, slot, product);
        return;
    }
    rf_sides sides = {product->m, product->n, product->k};
    rf_tolerance tolerance = rf_tolerance_of(sides, 0);
    double *stored = slot == RF_SLOT_NONE ? NULL : w->known->sums[slot];
    size_t rows = rf_rows_at_once(w->policy, sides);
    for (size_t first = 0; first < product->m; first += rows) {
        rf_gemm tile = rows_of(product, first, rows);
        if (!tile.accumulate)
            rf_pass_gemm(pass, tile);
        for (size_t row = 0; row < tile.m; row += RUN) {
            rf_gemm run = rows_of(&tile, row, RUN);
            rf_finding found = check_rows(pass, &run, stored, &tolerance);
            w->worst = found > w->worst ? found : w->worst;
        }
    }
    w->checks++;
}

/* ---- One step ------------------------------------------------------------ */

/* No step changes its input, so any can run again. */
typedef struct {
    rf_pass pass;
    const rf_step *step;
} trial;

static rf_attempt attempt_of(const trial *t)
{
    return (rf_attempt){
        t->pass.watch->worst,
        rf_digest_floats(0, rf_pass_buffer(&t->pass, t->step->y),
                         t->pass.samples * rf_extent_values(t->step->out))};
}

static rf_status try_again(rf_attempt *out, void *context, rf_error *err)
{
    const trial *t = context;
    t->pass.watch->worst = RF_CLEAN;
    rf_step_forward(&t->pass, t->step);
    *out = attempt_of(t);
    return RF_OK;
}

static rf_status investigate(bool *faulty, trial *t, rf_error *err)
{
    const step_sums *known = t->pass.watch->known;
    *faulty = digest_vectors(t->step, t->pass.weights) != known->of_vectors ||
              digest_matrices(t->step, t->pass.weights) != known->of_matrices;
    if (*faulty)
        return rf_fail(err, RF_EFAULT,
                       "its weights have changed in memory, so the hardware is "
                       "faulty; have it tested");
    if (rf_repeat_until_sure(faulty, attempt_of(t), try_again, t, err) == RF_OK)
        return RF_OK;
    t->pass.kernels = &rf_kernels_reference;
    return rf_repeat_until_sure(&(bool){false}, attempt_of(t), try_again, t,
                                err);
}

rf_status rf_watch_step(rf_fault_counts *faults, const rf_pass *pass,
                        const rf_checksums *checksums, size_t step,
                        rf_error *err)
{
    rf_watch watch = {checksums->policy, &checksums->steps[step]};
    trial t = {*pass, &pass->program->steps[step]};
    t.pass.watch = &watch;
    rf_step_forward(&t.pass, t.step);
    faults->checks += watch.checks;
    if (watch.worst == RF_CLEAN &&
        digest_vectors(t.step, pass->weights) == watch.known->of_vectors)
        return RF_OK;

    const char *name = t.step->node->name;
    bool faulty;
    rf_status st = investigate(&faulty, &t, err);
    faults->suspects++;
    if (faulty && faults->confirmed++ == 0)
        snprintf(faults->first, sizeof faults->first, "%s", name);
    return st == RF_OK ? st : rf_fail_in(err, st, "layer '%s'", name);
}

rf_status rf_watch_forward(rf_fault_counts *faults, const rf_pass *pass,
                           const rf_checksums *checksums, rf_error *err)
{
    for (size_t i = 0; i < checksums->count; i++)
        RF_TRY(rf_watch_step(faults, pass, checksums, i, err));
    return RF_OK;
}
