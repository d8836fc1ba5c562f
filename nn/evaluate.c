/* A wave of examples passes one stage after another. Most models are a single
 * stage, and then all the examples are one wave. */
#include "nn/evaluate.h"

#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "nn/batch.h"
#include "nn/stages.h"
#include "nn/watch.h"
#include "nn/weights.h"

#define STAGE_FLOATS ((size_t)12 << 20) /* of weights */
#define WAVE_FLOATS ((size_t)16 << 20)  /* of luggage */

typedef struct {
    const rf_scoring *job;
    rf_score *scores;
    rf_program *program;
    rf_program *stages;
    size_t stage_count;
    float *arenas[RF_MAX_THREADS]; /* each made when first needed */

    size_t wave, first_chunk; /* its most chunks, and where this one begins */
    float *luggage;           /* by micro-batch of the wave */
    size_t luggage_floats, wave_floats; /* of each, and of all */
    rf_pass pass;            /* of the stage in hand, but for its arena */
    rf_checksums *checksums; /* of that stage, or NULL */
    rf_fault_counts *faults; /* by worker */
} evaluator;

static size_t first_step(const evaluator *e, const rf_program *stage)
{
    return (size_t)(stage->steps - e->program->steps);
}

static rf_status score_chunk(void *context, size_t index, size_t worker,
                             rf_error *err)
{
    evaluator *e = context;
    rf_pass pass = e->pass;
    if (!e->arenas[worker])
        e->arenas[worker] =
            rf_calloc(pass.program->arena_floats, sizeof(float));
    pass.arena = e->arenas[worker];
    if (!pass.arena)
        return rf_fail_nomem(err);

    size_t chunk = e->first_chunk + index, step = first_step(e, pass.program),
           next = step + pass.program->step_count;
    float *luggage = e->luggage + index * RF_CHUNK / pass.program->micro_batch *
                                      e->luggage_floats;
    rf_examples examples = e->job->examples;
    examples.count = rf_min(examples.count, (chunk + 1) * RF_CHUNK);
    for (size_t first = chunk * RF_CHUNK; first < examples.count;
         first += pass.samples, luggage += e->luggage_floats) {
        if (e->job->cancel && *e->job->cancel)
            return rf_fail(err, RF_ECANCELLED, "interrupted");
        rf_batch_load(&pass, &examples, first, &e->job->network->scaling, NULL);
        rf_luggage_restore(&pass, luggage, step);
        if (e->checksums)
            RF_TRY(
                rf_watch_forward(&e->faults[worker], &pass, e->checksums, err));
        else
            rf_pass_forward(&pass);
        if (next < e->program->step_count)
            rf_luggage_save(luggage, &pass, next);
        else
            rf_pass_score(&e->scores[chunk], &pass, &examples, first, 0);
    }
    return RF_OK;
}

static rf_status run_stage(evaluator *e, const rf_program *stage, size_t chunks,
                           rf_error *err)
{
    float *weights = NULL;
    rf_status st = rf_weights_fetch(&weights, stage, e->job->model,
                                    e->job->supply, e->job->context, err);
    e->pass = (rf_pass){stage, rf_kernels_available(0), weights,
                        .predictions = e->job->predictions};
    if (st == RF_OK && e->job->policy.scheme != RF_CHECK_OFF)
        st = rf_checksums_create(&e->checksums, &e->pass, e->job->policy, err);
    if (st == RF_OK)
        st = rf_pool_run(e->job->pool, chunks, score_chunk, e, err);
    rf_checksums_destroy(e->checksums);
    e->checksums = NULL;
    free(weights);
    return st;
}

static rf_status plan_stages(evaluator *e, rf_error *err)
{
    const rf_graph *graph = &e->job->network->graph;
    RF_TRY(rf_program_create(&e->program, graph, e->job->model,
                             e->job->micro_batch
                                 ? e->job->micro_batch
                                 : rf_program_micro_batch(graph),
                             false, err));
    e->stages = rf_malloc(e->program->step_count, sizeof *e->stages);
    if (!e->stages)
        return rf_fail_nomem(err);
    for (size_t step = 0; step < e->program->step_count;
         step += e->stages[e->stage_count++].step_count) {
        e->stages[e->stage_count] =
            rf_program_stage(e->program, step, STAGE_FLOATS);
        e->luggage_floats =
            rf_max(e->luggage_floats, rf_luggage_floats(e->program, step));
    }
    size_t of_chunk = RF_CHUNK / e->program->micro_batch * e->luggage_floats;
    size_t room = e->job->micro_batch ? of_chunk : WAVE_FLOATS,
           fitting = of_chunk ? room / of_chunk : SIZE_MAX;
    e->wave =
        rf_min(e->job->most_chunks, rf_max(fitting, e->job->most_threads));
    e->wave_floats = e->wave * of_chunk;
    return RF_OK;
}

rf_status rf_scoring_bytes(size_t *out, const rf_scoring *scoring,
                           rf_error *err)
{
    evaluator e = {scoring};
    rf_status st = plan_stages(&e, err);
    size_t weights = 0;
    for (size_t i = 0; i < e.stage_count; i++)
        weights = rf_max(weights, e.stages[i].weight_floats);
    if (st == RF_OK)
        *out =
            (weights + e.wave_floats + e.program->arena_floats) * sizeof(float);
    free(e.stages);
    rf_program_destroy(e.program);
    return st;
}

static rf_status run_waves(evaluator *e, rf_error *err)
{
    RF_TRY(plan_stages(e, err));
    e->luggage = rf_malloc(e->wave_floats, sizeof *e->luggage);
    if (!e->luggage)
        return rf_fail_nomem(err);
    size_t own = rf_ceil_div(e->job->examples.count, RF_CHUNK);
    for (; e->first_chunk < e->job->most_chunks; e->first_chunk += e->wave) {
        size_t left = own - rf_min(own, e->first_chunk);
        for (size_t i = 0; i < e->stage_count; i++)
            RF_TRY(run_stage(e, &e->stages[i], rf_min(left, e->wave), err));
    }
    return RF_OK;
}

rf_status rf_score_chunks(rf_score *scores, const rf_scoring *scoring,
                          rf_error *err)
{
    rf_fault_counts faults[RF_MAX_THREADS] = {0};
    evaluator e = {scoring, scores, .faults = faults};
    rf_status st = run_waves(&e, err);
    for (size_t i = 0; i < RF_MAX_THREADS; i++) {
        free(e.arenas[i]);
        if (scoring->faults)
            rf_fault_counts_add(scoring->faults, &faults[i]);
    }
    free(e.luggage);
    free(e.stages);
    rf_program_destroy(e.program);
    return st;
}

rf_evaluation rf_scores_sum(const rf_score *scores, size_t examples)
{
    rf_score total = {0};
    for (size_t i = 0; i < rf_ceil_div(examples, RF_CHUNK); i++) {
        total.loss += scores[i].loss;
        total.correct += scores[i].correct;
    }
    double count = (double)rf_max(examples, 1);
    return (rf_evaluation){total.loss / count, total.correct / count, examples};
}

size_t rf_predictions_length(const rf_network *network)
{
    const rf_graph *graph = &network->graph;
    return graph->nodes[graph->count - 1].extent.width;
}

rf_status rf_predictions_prepare(rf_predictions *p, const rf_network *network,
                                 size_t examples, rf_error *err)
{
    _Static_assert(RF_MAX_CLASSES <= RF_MAX_SCORED_CLASSES, "labels fit");
    const rf_graph *graph = &network->graph;
    return rf_predictions_allocate(
        p, examples, rf_predictions_length(network),
        graph->nodes[graph->count - 1].extent.channels, err);
}

rf_status rf_score_all(rf_evaluation *out, rf_scoring scoring, rf_error *err)
{
    RF_TRY(rf_network_accepts(scoring.network, scoring.examples.data, err));
    if (scoring.predictions)
        RF_TRY(rf_predictions_prepare(scoring.predictions, scoring.network,
                                      scoring.examples.count, err));
    scoring.most_chunks = rf_ceil_div(scoring.examples.count, RF_CHUNK);
    scoring.most_threads = rf_pool_threads(scoring.pool);
    rf_score *scores = rf_calloc(scoring.most_chunks, sizeof *scores);
    rf_status st =
        scores ? rf_score_chunks(scores, &scoring, err) : rf_fail_nomem(err);
    if (st == RF_EFAULT) {
        memset(scores, 0, scoring.most_chunks * sizeof *scores);
        st = rf_score_chunks(scores, &scoring, err);
    }
    if (st == RF_OK)
        *out = rf_scores_sum(scores, scoring.examples.count);
    if (st == RF_OK && scoring.predictions && !isfinite(out->loss))
        rf_predictions_clear(scoring.predictions);
    free(scores);
    return st;
}

rf_status rf_evaluate(rf_evaluation *out, const rf_network *network,
                      const rf_model *model, const rf_examples *examples,
                      rf_pool *pool, const atomic_bool *cancel, rf_error *err)
{
    return rf_score_all(
        out, (rf_scoring){network, model, *examples, pool, cancel}, err);
}
