/* A domain is a part of the box, all of whose bounds are found anew. That suits
 * a network with few inputs. */
#include <math.h>
#include <string.h>

#include "certify/search.h"
#include "core/memory.h"

#define NO_SPLIT SIZE_MAX
#define PARENTS 4

/* A loose bound's coefficients can hide an input that matters, so each gets
 * this much of their mean besides its own. */
#define EVEN_PULL 0.2

typedef struct {
    size_t
        next; /* the input to halve; the root has none, nor any known bounds */

    /* Then the floats of rf_bounds_save, and whether each open clause is
     * refuted. */
    double lower[RF_FEW_INPUTS], upper[RF_FEW_INPUTS];
    float known[];
} domain;

typedef struct {
    const rf_inquiry *q;
    size_t floats, bytes;
} splitter;

static bool *refuted_in(domain *d, const splitter *s)
{
    return (bool *)(d->known + s->floats);
}

static void make_root(void *root, size_t index, const void *context)
{
    const rf_verifier *v = ((const splitter *)context)->q->verifier;
    domain *d = root;
    d->next = NO_SPLIT;
    memcpy(d->lower, v->bounds.lower, v->inputs * sizeof *d->lower);
    memcpy(d->upper, v->bounds.upper, v->inputs * sizeof *d->upper);
}

/* What the clauses that a domain leaves open have in common. */
typedef struct {
    double lower[RF_FEW_INPUTS], upper[RF_FEW_INPUTS]; /* where they may hold */
    double pull[RF_FEW_INPUTS]; /* of each input on their bounds */
    double bound;
    bool any;
} outlook;

/* An atom holds only where its linear bound is at most 0, which may leave less
 * than the whole box. False if that leaves nothing. */
static bool clip(double *lower, double *upper, const double *a, double constant,
                 size_t inputs)
{
    double least = constant, size = fabs(constant);
    for (size_t i = 0; i < inputs; i++) {
        least += a[i] * (a[i] < 0 ? upper[i] : lower[i]);
        size += fabs(a[i]) * fmax(fabs(lower[i]), fabs(upper[i]));
    }
    least -= 0x1p-40 * size;
    for (size_t i = 0; least <= 0 && i < inputs; i++)
        if (a[i] > 0)
            upper[i] = fmin(upper[i], lower[i] - least / a[i]);
        else if (a[i] < 0)
            lower[i] = fmax(lower[i], upper[i] - least / a[i]);
    return !(least > 0);
}

/* Returns whether the clause may hold, given a walk of its atoms. */
static bool weigh(outlook *o, const domain *d, const rf_walk *walk,
                  size_t atoms, size_t inputs)
{
    domain box = *d;
    size_t best = 0;
    for (size_t row = 0; row < atoms; row++) {
        if (isfinite(walk->least[row]) &&
            !clip(box.lower, box.upper, walk->a[0] + row * inputs,
                  walk->constant[row], inputs))
            return false;
        best = walk->least[row] > walk->least[best] ? row : best;
    }
    for (size_t i = 0; i < inputs; i++) {
        o->lower[i] = o->any ? fmin(o->lower[i], box.lower[i]) : box.lower[i];
        o->upper[i] = o->any ? fmax(o->upper[i], box.upper[i]) : box.upper[i];
        for (size_t row = 0; row < atoms; row++)
            o->pull[i] += fabs(walk->a[0][row * inputs + i]);
    }
    o->bound = o->any ? fmin(o->bound, walk->least[best]) : walk->least[best];
    o->any = true;
    return true;
}

/* Its atoms are rows, and one more is for trying the middle of the box. */
static rf_status try_clause(outlook *o, domain *d, const splitter *s,
                            size_t index, size_t worker, rf_lead *lead,
                            rf_error *err)
{
    rf_verifier *v = s->q->verifier;
    rf_walk *walk = &v->walks[worker];
    const rf_clause *clause = &s->q->open[index];
    size_t last = rf_circuit_last(v->circuit),
           atoms = rf_min(clause->count, v->circuit->block_rows - 1);
    rf_walk_begin(walk, &v->spares[worker], NULL, atoms + 1, last,
                  rf_patch_whole(v->circuit->gates[last].out));
    for (size_t row = 0; row < atoms; row++)
        rf_walk_add(walk, row, &clause->atoms[row], 1);
    RF_TRY(rf_walk_run(walk, 0, err));
    refuted_in(d, s)[index] = !weigh(o, d, walk, atoms, v->inputs);
    if (refuted_in(d, s)[index])
        return RF_OK;
    rf_walk_find_corners(walk);
    for (size_t i = 0; i < v->inputs; i++)
        rf_walk_values(walk, 0)[atoms * v->inputs + i] =
            (d->lower[i] + d->upper[i]) / 2;
    return rf_lead_try(lead, s->q, walk, err);
}

static size_t choose(const outlook *o, size_t inputs)
{
    size_t best = NO_SPLIT;
    double most = 0, mean = 0;
    for (size_t i = 0; i < inputs; i++)
        mean += o->pull[i] / (double)inputs;
    for (size_t i = 0; i < inputs; i++) {
        double score = (o->upper[i] - o->lower[i]) *
                       (o->pull[i] + EVEN_PULL * mean + 1e-30);
        if (score > most &&
            rf_float_above(o->lower[i]) < rf_float_below(o->upper[i])) {
            most = score;
            best = i;
        }
    }
    return best;
}

static rf_status bound_child(rf_fate *fate, domain *d, const splitter *s,
                             size_t worker, rf_lead *lead, rf_error *err)
{
    rf_verifier *v = s->q->verifier;
    rf_bounds *b = &v->spares[worker];
    memcpy(b->lower, d->lower, v->inputs * sizeof *b->lower);
    memcpy(b->upper, d->upper, v->inputs * sizeof *b->upper);
    RF_TRY(rf_bounds_find(b,
                          &(rf_bounding){RF_BY_WALKS,
                                         &(rf_team){&rf_collectives_single},
                                         &v->walks[worker], s->q->deadline_s,
                                         d->next == NO_SPLIT ? NULL : d->known},
                          err));
    outlook o = {0};
    for (size_t i = 0; i < s->q->open_count; i++)
        if (!refuted_in(d, s)[i])
            RF_TRY(try_clause(&o, d, s, i, worker, lead, err));
    if (!o.any)
        return RF_OK;
    rf_bounds_save(d->known, b, v->circuit);
    memcpy(d->lower, o.lower, sizeof d->lower);
    memcpy(d->upper, o.upper, sizeof d->upper);
    d->next = choose(&o, v->inputs);
    *fate = (rf_fate){o.bound, d->next == NO_SPLIT || b->overflows
                                   ? RF_DOMAIN_STUCK
                                   : RF_DOMAIN_OPEN};
    return RF_OK;
}

static rf_status branch(const rf_brood *brood, const void *context,
                        size_t worker, rf_error *err)
{
    const splitter *s = context;
    for (size_t i = 0; i < 2 * brood->count; i++) {
        domain *d = memcpy(brood->children[i], brood->parents[i / 2], s->bytes);
        if (d->next != NO_SPLIT)
            (i % 2 ? d->lower : d->upper)[d->next] =
                (d->lower[d->next] + d->upper[d->next]) / 2;
        if (d->next != NO_SPLIT || i % 2 == 0)
            RF_TRY(
                bound_child(&brood->fates[i], d, s, worker, brood->lead, err));
    }
    return RF_OK;
}

rf_status rf_split_inputs(rf_inquiry *q, rf_error *err)
{
    splitter s = {q, rf_bounds_save(NULL, NULL, q->verifier->circuit)};
    s.bytes = sizeof(domain) + s.floats * sizeof(float) + q->open_count;
    return rf_search(
        q, &(rf_branching){s.bytes, PARENTS, 1, make_root, branch, &s}, err);
}
