#include "nn/evaluate.h"

#include "core/memory.h"
#include "nn/batch.h"
#include "nn/weights.h"

/* Examples in one job; a multiple of any micro-batch that a graph suggests. */
#define CHUNK ((size_t)2 * RF_MAX_AUTO_MICRO_BATCH)

typedef struct {
    rf_pass pass; /* but for its arena */
    const rf_scaling *scaling;
    const rf_examples *examples;
    const atomic_bool *cancel;
    rf_score *scores;              /* by chunk */
    float *arenas[RF_MAX_THREADS]; /* each made when first needed */
} evaluator;

static rf_status score_chunk(void *context, size_t chunk, size_t worker,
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

    rf_examples examples = *e->examples;
    examples.count = rf_min(examples.count, (chunk + 1) * CHUNK);
    for (size_t first = chunk * CHUNK; first < examples.count;
         first += pass.samples) {
        if (e->cancel && *e->cancel)
            return rf_fail(err, RF_ECANCELLED, "interrupted");
        uint32_t labels[CHUNK];
        rf_batch_load(&pass, labels, &examples, first, e->scaling, NULL);
        rf_pass_forward(&pass);
        rf_pass_score(&e->scores[chunk], &pass, labels, 0);
    }
    return RF_OK;
}

static rf_evaluation sum_up(const rf_score *scores, size_t chunks,
                            size_t examples)
{
    rf_score total = {0};
    for (size_t i = 0; i < chunks; i++) {
        total.loss += scores[i].loss;
        total.correct += scores[i].correct;
    }
    double count = (double)rf_max(examples, 1);
    return (rf_evaluation){total.loss / count, (double)total.correct / count,
                           examples};
}

rf_status rf_evaluate(rf_evaluation *out, const rf_network *network,
                      const rf_model *model, const rf_examples *examples,
                      rf_pool *pool, const atomic_bool *cancel, rf_error *err)
{
    RF_TRY(rf_network_accepts(network, examples->data, err));
    rf_program *program;
    RF_TRY(rf_program_create(&program, &network->graph, model,
                             rf_program_micro_batch(&network->graph), false,
                             err));
    size_t chunks = rf_ceil_div(examples->count, CHUNK);
    evaluator e = {
        .pass = {program, rf_kernels_available(0),
                 rf_weights_pack(program, model)},
        .scaling = &network->scaling,
        .examples = examples,
        .cancel = cancel,
        .scores = rf_calloc(chunks, sizeof *e.scores),
    };
    rf_status st = e.pass.weights && e.scores
                       ? rf_pool_run(pool, chunks, score_chunk, &e, err)
                       : rf_fail_nomem(err);
    if (st == RF_OK)
        *out = sum_up(e.scores, chunks, examples->count);
    for (size_t i = 0; i < RF_MAX_THREADS; i++)
        free(e.arenas[i]);
    free(e.scores);
    free(e.pass.weights);
    rf_program_destroy(program);
    return st;
}
