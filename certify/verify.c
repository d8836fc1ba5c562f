#include <math.h>
#include <string.h>

#include "certify/inquiry.h"
#include "certify/tune.h"
#include "core/memory.h"

static rf_status equip(rf_verifier *v, rf_error *err)
{
    bool rounds = v->options.arithmetic == RF_IN_FLOAT32;
    for (size_t i = 0; i < v->threads; i++) {
        RF_TRY(rf_walk_init(&v->walks[i], v->circuit, err));
        RF_TRY(rf_bounds_init(&v->spares[i], v->circuit, rounds, err));
    }
    RF_TRY(rf_bounds_init(&v->bounds, v->circuit, rounds, err));
    v->inner = rf_malloc(2 * v->inputs, sizeof *v->inner);
    v->told = rf_malloc(v->outputs, sizeof *v->told);
    return v->inner && v->told ? RF_OK : rf_fail_nomem(err);
}

rf_status rf_verifier_create(rf_verifier **out, rf_circuit *circuit,
                             rf_witness *witness,
                             const rf_verify_options *options, bool alone,
                             rf_error *err)
{
    if (options->proof == RF_BAB && circuit->team.split == RF_SPLIT_TP)
        return rf_fail(
            err, RF_EINVAL,
            "--method bab deals out whole domains, which --split tp cannot; "
            "use rows or fsdp");
    rf_verifier *v = rf_calloc(1, sizeof *v);
    if (!v)
        return rf_fail_nomem(err);
    v->circuit = circuit;
    v->witness = witness;
    v->options = *options;
    v->team = alone ? (rf_team){&rf_collectives_single,
                                .cancel = circuit->team.cancel}
                    : circuit->team;
    v->inputs = circuit->gates[0].count;
    v->outputs = circuit->gates[rf_circuit_last(circuit)].count;
    v->threads = rf_pool_threads(v->team.pool);
    rf_status st = equip(v, err);
    if (st == RF_OK)
        *out = v;
    else
        rf_verifier_destroy(v);
    return st;
}

void rf_verifier_destroy(rf_verifier *verifier)
{
    if (!verifier)
        return;
    for (size_t i = 0; i < verifier->threads; i++) {
        rf_walk_clear(&verifier->walks[i]);
        rf_bounds_clear(&verifier->spares[i]);
    }
    rf_bounds_clear(&verifier->bounds);
    free(verifier->inner);
    free(verifier->told);
    free(verifier);
}

/* ---- Bounding clauses ---------------------------------------------------- */

/* A proof covers the floats around the box, and a counterexample is one of
 * those within it; or the nearest, where it is too narrow to hold any. */
static void set_box(rf_verifier *v, const rf_hazard *h)
{
    for (size_t i = 0; i < v->inputs; i++) {
        float lower = rf_float_above(h->lower[i]),
              upper = rf_float_below(h->upper[i]);
        v->inner[i] = lower <= upper ? lower : (float)h->lower[i];
        v->inner[v->inputs + i] = lower <= upper ? upper : (float)h->lower[i];
        v->bounds.lower[i] =
            v->bounds.rounds ? rf_float_below(h->lower[i]) : h->lower[i];
        v->bounds.upper[i] =
            v->bounds.rounds ? rf_float_above(h->upper[i]) : h->upper[i];
    }
}

static rf_status bound_gates(const rf_inquiry *q, bool tuned, rf_error *err)
{
    rf_verifier *v = q->verifier;
    rf_effort effort = v->options.proof < RF_CROWN ? RF_BY_INTERVALS
                       : v->options.plain          ? RF_BY_PLAIN_WALKS
                       : tuned                     ? RF_BY_TUNED_WALKS
                                                   : RF_BY_WALKS;
    return rf_bounds_find(
        &v->bounds, &(rf_bounding){effort, &v->team, v->walks, q->deadline_s},
        err);
}

typedef struct {
    const rf_inquiry *q;
    rf_unstable unstable; /* if the walks are tuned */
    double *least;        /* by open clause */
    size_t in_block;
} hearing;

/* A row for each atom, as far as there is room; the best speaks for the clause.
 * IBP walks through the last layer alone. */
static rf_status walk_clauses(const hearing *h, rf_walk *walk, rf_span clauses,
                              rf_error *err)
{
    const rf_verifier *v = h->q->verifier;
    const rf_circuit *c = v->circuit;
    size_t last = rf_circuit_last(c),
           atoms = rf_min(h->q->most_atoms, c->block_rows);
    rf_walk_begin(walk, &v->bounds, NULL, clauses.count * atoms, last,
                  rf_patch_whole(c->gates[last].out));
    for (size_t row = 0; row < walk->rows; row++) {
        const rf_clause *clause = &h->q->open[clauses.first + row / atoms];
        rf_walk_add(walk, row, &clause->atoms[row % atoms % clause->count], 1);
    }
    bool folds = c->gates[last].kind == RF_GATE_MATRIX &&
                 c->gates[last].from == last - 1;
    RF_TRY(
        rf_walk_run(walk, v->options.proof == RF_IBP ? last - folds : 0, err));
    for (size_t row = 0; row < walk->rows; row++) {
        double *least = &h->least[clauses.first + row / atoms];
        *least = fmax(*least, walk->least[row]);
    }
    return RF_OK;
}

static rf_status tune_clauses(const hearing *h, rf_walk *walk, rf_span clauses,
                              rf_error *err)
{
    const rf_verifier *v = h->q->verifier;
    rf_tuner t = {0};
    rf_status st =
        rf_tuner_init(&t, &h->unstable, clauses.count, h->q->most_atoms, err);
    for (size_t i = 0; st == RF_OK && i < clauses.count; i++)
        rf_tuner_start(&t, i, h->q->open[clauses.first + i], &v->bounds,
                       v->circuit);
    if (st == RF_OK)
        st = rf_tune(&t, walk, &v->bounds, rf_circuit_last(v->circuit), err);
    for (size_t i = 0; st == RF_OK && i < clauses.count; i++)
        h->least[clauses.first + i] =
            fmax(h->least[clauses.first + i], t.least[i]);
    rf_tuner_clear(&t);
    return st;
}

static rf_status hear_block(void *context, size_t block, size_t worker,
                            rf_error *err)
{
    const hearing *h = context;
    size_t first = block * h->in_block;
    rf_span clauses = {first, rf_min(h->in_block, h->q->open_count - first)};
    return (h->unstable.first ? tune_clauses : walk_clauses)(
        h, &h->q->verifier->walks[worker], clauses, err);
}

/* Raises the bounds of the open clauses. */
static rf_status hear(const rf_inquiry *q, bool tuned, rf_error *err)
{
    const rf_verifier *v = q->verifier;
    const rf_circuit *c = v->circuit;
    hearing h = {q, .least = q->least,
                 .in_block = rf_max(c->block_rows / q->most_atoms, 1)};
    rf_status st = tuned ? rf_unstable_find(&h.unstable, &v->bounds, c,
                                            rf_circuit_last(c), err)
                         : RF_OK;
    if (st == RF_OK)
        st = rf_team_run(&v->team,
                         &(rf_blocks){rf_ceil_div(q->open_count, h.in_block),
                                      hear_block, &h, q->least,
                                      h.in_block * sizeof *q->least},
                         err);
    rf_unstable_clear(&h.unstable);
    return st;
}

/* The caller closes it whatever the outcome. */
static rf_status open_inquiry(rf_inquiry *q, rf_verifier *v, const rf_hazard *h,
                              rf_error *err)
{
    *q = (rf_inquiry){
        v,
        h,
        .deadline_s = INFINITY,
        .most_atoms = 1,
        .open = rf_malloc(h->count, sizeof *q->open),
        .least = rf_calloc(h->count + v->circuit->block_rows, sizeof *q->least),
        .open_count = h->count,
        .proved = INFINITY,
        .ruling.margin = NAN};
    if (!q->open || !q->least)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < h->count; i++) {
        q->open[i] = h->clauses[i];
        q->least[i] = -INFINITY;
        q->most_atoms = rf_max(q->most_atoms, h->clauses[i].count);
    }
    set_box(v, h);
    return RF_OK;
}

static void close_inquiry(rf_inquiry *q)
{
    free(q->open);
    free(q->least);
}

static rf_status bound_outputs(rf_inquiry *q, rf_error *err)
{
    RF_TRY(bound_gates(q, false, err));
    RF_TRY(hear(q, false, err));
    return q->verifier->options.proof >= RF_ALPHA ? hear(q, true, err) : RF_OK;
}

rf_status rf_verifier_bound(double *lower, double *upper, rf_verifier *verifier,
                            const rf_hazard *box, rf_error *err)
{
    size_t count = 2 * verifier->outputs;
    rf_atom *atoms = rf_malloc(count, sizeof *atoms);
    rf_hazard h = {box->lower, box->upper, rf_malloc(count, sizeof *h.clauses),
                   count};
    rf_inquiry q = {0};
    rf_status st = atoms && h.clauses ? RF_OK : rf_fail_nomem(err);
    for (size_t i = 0; st == RF_OK && i < count; i++) {
        atoms[i] = i % 2 ? (rf_atom){RF_NO_VALUE, i / 2}
                         : (rf_atom){i / 2, RF_NO_VALUE};
        h.clauses[i] = (rf_clause){&atoms[i], 1};
    }
    if (st == RF_OK)
        st = open_inquiry(&q, verifier, &h, err);
    if (st == RF_OK)
        st = bound_outputs(&q, err);
    for (size_t i = 0; st == RF_OK && i < verifier->outputs; i++) {
        lower[i] = q.least[2 * i];
        upper[i] = -q.least[2 * i + 1];
    }
    close_inquiry(&q);
    free(atoms);
    free(h.clauses);
    return st;
}

/* ---- The steps of a ruling, from the cheapest ---------------------------- */

static rf_status try_input(rf_inquiry *q, rf_error *err)
{
    rf_verifier *v = q->verifier;
    rf_lead *lead = rf_calloc(1, rf_lead_bytes(v));
    v->walks->rows = 1;
    for (size_t i = 0; i < v->inputs; i++)
        rf_walk_values(v->walks, 0)[i] = q->input[i];
    rf_status st =
        lead ? rf_lead_try(lead, q, v->walks, err) : rf_fail_nomem(err);
    if (st == RF_OK)
        st = rf_lead_follow(q, lead, err);
    q->ruling.unsafe_at_start = q->ruling.answer == RF_SAT;
    free(lead);
    return st;
}

static rf_status refute(rf_inquiry *q, bool tuned, rf_error *err)
{
    RF_TRY(hear(q, tuned, err));
    size_t left = 0;
    q->ruling.margin = q->proved;
    for (size_t i = 0; i < q->open_count; i++) {
        q->ruling.margin = fmin(q->ruling.margin, q->least[i]);
        if (q->least[i] > 0) {
            q->proved = fmin(q->proved, q->least[i]);
        } else {
            q->open[left] = q->open[i];
            q->least[left++] = q->least[i];
        }
    }
    q->open_count = left;
    q->ruling.answer = left ? RF_UNKNOWN : RF_UNSAT;
    return RF_OK;
}

static rf_status try_bounds(rf_inquiry *q, rf_error *err)
{
    RF_TRY(bound_gates(q, false, err));
    return refute(q, false, err);
}

static rf_status try_alpha(rf_inquiry *q, rf_error *err)
{
    return refute(q, true, err);
}

static rf_status try_branching(rf_inquiry *q, rf_error *err)
{
    if (q->verifier->inputs <= RF_FEW_INPUTS) {
        RF_TRY(rf_attack_blindly(q, err));
        return q->ruling.answer == RF_SAT ? RF_OK : rf_split_inputs(q, err);
    }
    RF_TRY(bound_gates(q, true, err));
    return q->verifier->bounds.overflows ? RF_OK : rf_split_relus(q, err);
}

static rf_status settle(rf_inquiry *q, rf_error *err)
{
    static const struct {
        rf_proof from;
        rf_status (*step)(rf_inquiry *q, rf_error *err);
    } steps[] = {
        {RF_IBP, rf_attack_any}, {RF_IBP, try_bounds},
        {RF_ALPHA, try_alpha},   {RF_IBP, rf_attack_each},
        {RF_BAB, try_branching},
    };
    const rf_verifier *v = q->verifier;
    bool late = false;
    RF_TRY(try_input(q, err));
    for (size_t i = 0;
         i < RF_COUNT(steps) && !late && q->ruling.answer == RF_UNKNOWN; i++) {
        if (v->options.proof >= steps[i].from)
            RF_TRY(steps[i].step(q, err));
        RF_TRY(rf_team_is_late(&late, &v->team, q->deadline_s, err));
    }
    return RF_OK;
}

double rf_verify_deadline(const rf_verify_options *options, double started_s)
{
    return options->timeout_ms ? started_s + (double)options->timeout_ms / 1e3
                               : INFINITY;
}

rf_status rf_verify(rf_ruling *out, float *input, rf_verifier *verifier,
                    const rf_hazard *hazard, uint64_t key, double deadline_s,
                    rf_error *err)
{
    rf_inquiry q;
    rf_status st = open_inquiry(&q, verifier, hazard, err);
    q.key = key;
    q.deadline_s = deadline_s;
    q.input = input;
    if (st == RF_OK)
        st = settle(&q, err);
    if (st == RF_OK)
        *out = q.ruling;
    close_inquiry(&q);
    return st;
}
