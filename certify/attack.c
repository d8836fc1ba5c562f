/* Looking for counterexamples, and confirming them. */
#include <math.h>
#include <string.h>

#include "certify/inquiry.h"
#include "core/memory.h"
#include "core/random.h"

#define FIRST_SEARCHES 2
#define SEARCHES_PER_CLAUSE 2
#define MOST_SEARCHES 64
#define SAMPLES_PER_SEARCH 1024

/* A step's length, as a share of the box, falls from the first to the second.
 */
#define LONGEST_STEP 0.25
#define SHORTEST_STEP 0.01

static const rf_clause *nearest_of(const rf_clause *clauses, size_t count,
                                   const double *y)
{
    const rf_clause *nearest = clauses;
    for (const rf_clause *c = clauses + 1; c < clauses + count; c++)
        nearest =
            rf_clause_value(c, y) < rf_clause_value(nearest, y) ? c : nearest;
    return nearest;
}

rf_status rf_lead_try(rf_lead *lead, const rf_inquiry *q, rf_walk *walk,
                      rf_error *err)
{
    const rf_verifier *v = q->verifier;
    const float *lower = v->inner, *upper = lower + v->inputs;
    for (size_t row = 0; row < walk->rows; row++) {
        double *x = rf_walk_values(walk, 0) + row * v->inputs;
        for (size_t i = 0; i < v->inputs; i++) {
            float near = (float)x[i];
            x[i] = near > upper[i]   ? upper[i]
                   : near > lower[i] ? near
                                     : lower[i];
        }
    }
    RF_TRY(rf_walk_evaluate(walk, err));
    for (size_t row = 0; row < walk->rows; row++) {
        const double *y = rf_walk_values(walk, rf_circuit_last(v->circuit)) +
                          row * v->outputs;
        double value = rf_clause_value(
            nearest_of(q->hazard->clauses, q->hazard->count, y), y);
        if (!(lead->found ? value < lead->value : value <= 0))
            continue;
        lead->found = true;
        lead->value = value;
        for (size_t i = 0; i < v->inputs; i++)
            lead->input[i] =
                (float)rf_walk_values(walk, 0)[row * v->inputs + i];
    }
    return RF_OK;
}

static bool holds(const rf_clause *clause, const double *y)
{
    for (const rf_atom *a = clause->atoms; a < clause->atoms + clause->count;
         a++)
        if (!(a->strict ? rf_atom_value(a, y) < 0 : rf_atom_value(a, y) <= 0))
            return false;
    return true;
}

rf_status rf_lead_follow(rf_inquiry *q, const rf_lead *lead, rf_error *err)
{
    rf_verifier *v = q->verifier;
    const rf_collectives *ranks = v->team.ranks;
    if (!lead->found || q->ruling.answer == RF_SAT)
        return RF_OK;
    if (ranks->rank == RF_LEADER)
        RF_TRY(rf_witness_run(v->told, v->witness, lead->input, err));
    RF_TRY(ranks->broadcast(ranks, v->told, v->outputs * sizeof *v->told,
                            RF_LEADER, err));
    for (size_t i = 0; i < q->hazard->count; i++)
        if (holds(&q->hazard->clauses[i], v->told)) {
            q->ruling.answer = RF_SAT;
            memcpy(q->input, lead->input, v->inputs * sizeof *q->input);
            break;
        }
    return RF_OK;
}

/* ---- The gradient search ------------------------------------------------- */

typedef struct {
    const rf_inquiry *q;
    bool targeted;
    char *leads;
} attack;

static double along(const rf_verifier *v, size_t input, double share)
{
    return v->inner[input] +
           share * ((double)v->inner[v->inputs + input] - v->inner[input]);
}

/* Down the sum of the atoms that do not hold yet, or else of them all. */
static rf_status descend(rf_walk *walk, rf_bounds *point, const rf_verifier *v,
                         const rf_clause *clause, double length, rf_error *err)
{
    size_t last = rf_circuit_last(v->circuit);
    const double *y = rf_walk_values(walk, last);
    RF_TRY(rf_bounds_pin(point, walk, err));
    rf_walk_begin(walk, point, NULL, 1, last,
                  rf_patch_whole(v->circuit->gates[last].out));
    bool all_hold = rf_clause_value(clause, y) <= 0;
    for (const rf_atom *a = clause->atoms; a < clause->atoms + clause->count;
         a++)
        rf_walk_add(walk, 0, a, all_hold || rf_atom_value(a, y) > 0);
    RF_TRY(rf_walk_run(walk, 0, err));
    double *x = rf_walk_values(walk, 0);
    for (size_t i = 0; i < v->inputs; i++)
        x[i] -= length * ((double)v->inner[v->inputs + i] - v->inner[i]) *
                ((walk->a[0][i] > 0) - (walk->a[0][i] < 0));
    return RF_OK;
}

/* It takes one more step after its first find, to be clear of rounding. */
static rf_status search(void *context, size_t number, size_t worker,
                        rf_error *err)
{
    const attack *a = context;
    const rf_inquiry *q = a->q;
    rf_verifier *v = q->verifier;
    rf_walk *walk = &v->walks[worker];
    rf_lead *lead = (rf_lead *)(a->leads + number * rf_lead_bytes(v));
    rf_random random =
        rf_random_stream(v->options.seed, a->targeted ? "aim" : "attack",
                         q->key * MOST_SEARCHES + number, "");
    bool from_input = number < (a->targeted ? q->open_count : 1);
    walk->rows = 1;
    for (size_t i = 0; i < v->inputs; i++)
        rf_walk_values(walk, 0)[i] =
            from_input ? q->input[i] : along(v, i, rf_random_uniform(&random));

    size_t steps = v->options.attack_steps;
    for (size_t step = 0;; step++) {
        bool had_found = lead->found;
        RF_TRY(rf_lead_try(lead, q, walk, err));
        if (had_found || step == steps)
            return RF_OK;
        const rf_clause *goal =
            a->targeted
                ? &q->open[number % q->open_count]
                : nearest_of(q->open, q->open_count,
                             rf_walk_values(walk, rf_circuit_last(v->circuit)));
        RF_TRY(descend(walk, &v->spares[worker], v, goal,
                       LONGEST_STEP * pow(SHORTEST_STEP / LONGEST_STEP,
                                          (double)step / (double)steps),
                       err));
    }
}

/* Drawn from a box twice as wide and clamped, so that half of the coordinates
 * lie on a face: where a network is flat, no gradient leads there. */
static rf_status sample(void *context, size_t number, size_t worker,
                        rf_error *err)
{
    const attack *a = context;
    rf_verifier *v = a->q->verifier;
    rf_walk *walk = &v->walks[worker];
    rf_lead *lead = (rf_lead *)(a->leads + number * rf_lead_bytes(v));
    rf_random random = rf_random_stream(v->options.seed, "sample",
                                        a->q->key * MOST_SEARCHES + number, "");
    walk->rows = v->circuit->block_rows;
    for (size_t drawn = 0; drawn < SAMPLES_PER_SEARCH; drawn += walk->rows) {
        for (size_t at = 0; at < walk->rows * v->inputs; at++)
            rf_walk_values(walk, 0)[at] =
                along(v, at % v->inputs, 2 * rf_random_uniform(&random) - 0.5);
        RF_TRY(rf_lead_try(lead, a->q, walk, err));
    }
    return RF_OK;
}

static rf_status run_searches(rf_inquiry *q, rf_job_fn *job, bool targeted,
                              size_t count, rf_error *err)
{
    const rf_verifier *v = q->verifier;
    size_t bytes = rf_lead_bytes(v);
    if (v->options.attack_steps == 0)
        return RF_OK;
    attack a = {q, targeted, rf_calloc(count, bytes)};
    rf_status st =
        a.leads ? rf_team_run(&v->team,
                              &(rf_blocks){count, job, &a, a.leads, bytes}, err)
                : rf_fail_nomem(err);
    for (size_t i = 0; st == RF_OK && i < count; i++)
        st = rf_lead_follow(q, (rf_lead *)(a.leads + i * bytes), err);
    free(a.leads);
    return st;
}

rf_status rf_attack_any(rf_inquiry *q, rf_error *err)
{
    return run_searches(q, search, false, FIRST_SEARCHES, err);
}

rf_status rf_attack_each(rf_inquiry *q, rf_error *err)
{
    return run_searches(
        q, search, true,
        rf_min(SEARCHES_PER_CLAUSE * q->open_count, MOST_SEARCHES), err);
}

rf_status rf_attack_blindly(rf_inquiry *q, rf_error *err)
{
    return run_searches(q, sample, false, MOST_SEARCHES, err);
}
