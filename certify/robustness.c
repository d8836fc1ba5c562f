#include "certify/robustness.h"

#include <math.h>

#include "core/clock.h"
#include "core/memory.h"

#define EXAMPLES_PER_WORKER 16 /* in a wave */

typedef struct {
    rf_ruling ruling;
    bool in_time; /* it ended before the work was cancelled */
    float input[];
} result;

/* Many examples are simply dealt out, each to one thread. Otherwise the whole
 * team takes them one at a time, which gives the same bits. */
typedef struct {
    const rf_robustness *job;
    size_t inputs, classes;
    rf_verifier *verifiers[RF_MAX_THREADS];
    size_t first; /* of the wave */
    char *results;
    size_t bytes;
} survey;

static result *result_of(const survey *s, size_t i)
{
    return (result *)(s->results + i * s->bytes);
}

/* Of equal logits the first is the answer. */
static void pose(rf_hazard *h, rf_atom *atoms, float *input, const survey *s,
                 size_t example)
{
    const rf_dataset *data = s->job->examples.data;
    size_t index = rf_examples_at(&s->job->examples, example),
           label = data->labels[index];
    for (size_t i = 0, at = index * s->inputs; i < s->inputs; i++, at++) {
        double x = data->bytes ? data->bytes[at] / 255.0 : data->reals[at];
        input[i] = (float)x;
        h->lower[i] = fmax(x - s->job->radius, data->bytes ? 0 : -INFINITY);
        h->upper[i] = fmin(x + s->job->radius, data->bytes ? 1 : INFINITY);
    }
    for (size_t i = 0; i < h->count; i++) {
        atoms[i] = (rf_atom){label, i < label ? i : i + 1, 0, i >= label};
        h->clauses[i] = (rf_clause){&atoms[i], 1};
    }
}

static rf_status examine(void *context, size_t i, size_t worker, rf_error *err)
{
    const survey *s = context;
    result *r = result_of(s, i);
    rf_atom *atoms = rf_malloc(s->classes, sizeof *atoms);
    rf_hazard h = {rf_malloc(s->inputs, sizeof(double)),
                   rf_malloc(s->inputs, sizeof(double)),
                   rf_malloc(s->classes, sizeof(rf_clause)), s->classes - 1};
    rf_status st =
        atoms && h.lower && h.upper && h.clauses ? RF_OK : rf_fail_nomem(err);
    if (st == RF_OK) {
        pose(&h, atoms, r->input, s, s->first + i);
        st = rf_verify(
            &r->ruling, r->input, s->verifiers[worker], &h, s->first + i,
            rf_verify_deadline(s->job->options, rf_clock_seconds()), err);
    }
    const atomic_bool *cancel = s->job->circuit->team.cancel;
    r->in_time = !(cancel && *cancel);
    free(atoms);
    free(h.lower);
    free(h.upper);
    free(h.clauses);
    return st;
}

static rf_status run_waves(survey *s, bool deals, size_t wave, rf_error *err)
{
    const rf_robustness *job = s->job;
    const rf_team *team = &job->circuit->team;
    for (size_t i = 0; i < (deals ? rf_pool_threads(team->pool) : 1); i++)
        RF_TRY(rf_verifier_create(&s->verifiers[i], job->circuit, job->witness,
                                  job->options, deals, err));
    for (; s->first < job->examples.count; s->first += wave) {
        size_t count = rf_min(wave, job->examples.count - s->first);
        RF_TRY(deals ? rf_team_run(team,
                                   &(rf_blocks){count, examine, s, s->results,
                                                s->bytes},
                                   err)
                     : examine(s, 0, 0, err));
        bool cancelled;
        RF_TRY(rf_team_is_late(&cancelled, team, INFINITY, err));
        for (size_t i = 0;
             i < count && (!cancelled || (deals && result_of(s, i)->in_time));
             i++)
            RF_TRY(job->tell(s->first + i, &result_of(s, i)->ruling,
                             result_of(s, i)->input, job->context, err));
        if (cancelled)
            return rf_fail(err, RF_ECANCELLED, "interrupted");
    }
    return RF_OK;
}

rf_status rf_robustness_run(const rf_robustness *job, rf_error *err)
{
    const rf_circuit *c = job->circuit;
    survey s = {job, c->gates[0].count, c->gates[rf_circuit_last(c)].count};
    if (s.classes < 2)
        return rf_fail(
            err, RF_EINVAL,
            "the model has only one class, so its answer cannot change");
    double threads = (double)rf_pool_threads(c->team.pool);
    RF_TRY(rf_ranks_maximum(c->team.ranks, &threads, 1, err));
    size_t workers = c->team.ranks->size * (size_t)threads;
    bool deals =
        c->team.split == RF_SPLIT_ROWS && job->examples.count >= 2 * workers;
    size_t wave = deals ? EXAMPLES_PER_WORKER * workers : 1;
    s.bytes =
        rf_round_up(sizeof(result) + s.inputs * sizeof(float), sizeof(double));
    s.results = rf_calloc(wave, s.bytes);
    rf_status st =
        s.results ? run_waves(&s, deals, wave, err) : rf_fail_nomem(err);
    for (size_t i = 0; i < RF_MAX_THREADS; i++)
        rf_verifier_destroy(s.verifiers[i]);
    free(s.results);
    return st;
}
