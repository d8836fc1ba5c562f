#include "nn/train.h"

#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "nn/batch.h"
#include "nn/optimizer.h"
#include "nn/weights.h"

size_t rf_recipe_micro_batch(const rf_recipe *recipe, const rf_graph *graph)
{
    return rf_min(recipe->micro_batch ? recipe->micro_batch
                                      : rf_program_micro_batch(graph),
                  recipe->batch);
}

static rf_status equip(rf_trainer *t, const rf_model *shard,
                       const rf_kernels *kernels, rf_error *err)
{
    const rf_graph *graph = &t->network->graph;
    RF_TRY(rf_program_create(&t->program, graph, shard,
                             rf_recipe_micro_batch(&t->recipe, graph), true,
                             err));
    t->pass = (rf_pass){
        .program = t->program,
        .kernels = kernels ? kernels : rf_kernels_available(0),
        .weights = rf_weights_pack(t->program, shard),
        .gradient = rf_calloc(t->program->trained_floats, sizeof(float)),
        .arena = rf_calloc(t->program->arena_floats, sizeof(float)),
    };
    bool complete = t->pass.weights && t->pass.gradient && t->pass.arena;
    return complete ? RF_OK : rf_fail_nomem(err);
}

rf_status rf_trainer_create(rf_trainer **out, const rf_network *network,
                            const rf_model *shard, const rf_recipe *recipe,
                            const rf_kernels *kernels, rf_error *err)
{
    rf_trainer *t = rf_calloc(1, sizeof *t);
    if (!t)
        return rf_fail_nomem(err);
    t->network = network;
    t->recipe = *recipe;
    t->shard = shard;
    rf_status st = equip(t, shard, kernels, err);
    if (st != RF_OK) {
        rf_trainer_destroy(t);
        return st;
    }
    *out = t;
    return RF_OK;
}

void rf_trainer_destroy(rf_trainer *trainer)
{
    if (!trainer)
        return;
    rf_program_destroy(trainer->program);
    free(trainer->pass.weights);
    free(trainer->pass.gradient);
    free(trainer->pass.arena);
    free(trainer);
}

static bool is_cancelled(const rf_trainer *trainer)
{
    return trainer->cancel && *trainer->cancel;
}

double rf_trainer_gradient(rf_trainer *trainer, const rf_examples *batch,
                           rf_random *random)
{
    rf_pass *pass = &trainer->pass;
    rf_random *augment =
        trainer->recipe.augment == RF_AUGMENT_FLIP_CROP ? random : NULL;
    rf_score score = {0};
    for (size_t first = 0; first < batch->count && !is_cancelled(trainer);
         first += pass->samples) {
        rf_batch_load(pass, batch, first, &trainer->network->scaling, augment);
        rf_pass_forward(pass);
        rf_pass_score(&score, pass, batch, first, 1 / (double)batch->count);
        rf_pass_backward(pass);
    }
    rf_gradient_complete(pass, &trainer->recipe);
    return score.loss / (double)batch->count;
}

static void start_momentum(rf_trainer *trainer)
{
    const rf_model *shard = trainer->shard;
    for (const rf_tensor *t = shard->tensors; t < shard->tensors + shard->count;
         t++)
        if (t->role != RF_ROLE_FROZEN)
            memset(t->data, 0, rf_tensor_bytes(t, t->terms));
    trainer->has_stepped = true;
}

rf_status rf_trainer_step(double *loss, rf_trainer *trainer,
                          const rf_examples *batch, rf_random *random,
                          rf_error *err)
{
    if (!trainer->has_stepped && !is_cancelled(trainer))
        start_momentum(trainer);
    double mean = rf_trainer_gradient(trainer, batch, random);
    if (is_cancelled(trainer))
        return rf_fail(err, RF_ECANCELLED, "interrupted");
    if (!isfinite(mean) ||
        !rf_optimizer_step(&trainer->pass, trainer->shard, &trainer->recipe))
        return rf_fail(err, RF_ENUMERIC, "training diverged at a rate of %g",
                       trainer->recipe.rate);
    *loss = mean;
    return RF_OK;
}

typedef struct {
    double loss; /* summed */
    uint64_t seen;
    rf_train_watcher watcher;
} tally;

static rf_status run_epoch(tally *so_far, rf_trainer *trainer,
                           const rf_examples *shuffled, rf_random *random,
                           rf_error *err)
{
    for (size_t first = 0; first < shuffled->count;
         first += trainer->recipe.batch) {
        rf_examples batch = {
            shuffled->data, shuffled->indices + first,
            rf_min(trainer->recipe.batch, shuffled->count - first)};
        double loss;
        RF_TRY(rf_trainer_step(&loss, trainer, &batch, random, err));
        so_far->loss += loss * (double)batch.count;
        so_far->seen += batch.count;
        if (so_far->watcher.step)
            so_far->watcher.step(so_far->watcher.context, so_far->seen,
                                 (uint64_t)trainer->recipe.epochs *
                                     shuffled->count);
    }
    return RF_OK;
}

rf_status rf_train(double *loss, rf_model *shard, const rf_network *network,
                   const rf_examples *examples, const rf_recipe *recipe,
                   rf_random random, const atomic_bool *cancel, rf_error *err)
{
    return rf_train_watched(loss, shard, network, examples, recipe, random,
                            cancel, (rf_train_watcher){0}, err);
}

rf_status rf_train_watched(double *loss, rf_model *shard,
                           const rf_network *network,
                           const rf_examples *examples, const rf_recipe *recipe,
                           rf_random random, const atomic_bool *cancel,
                           rf_train_watcher watcher, rf_error *err)
{
    RF_TRY(rf_network_accepts(network, examples->data, err));
    rf_trainer *trainer;
    RF_TRY(rf_trainer_create(&trainer, network, shard, recipe, NULL, err));
    trainer->cancel = cancel;
    uint32_t *order = rf_malloc(examples->count, sizeof *order);
    rf_status st = order ? RF_OK : rf_fail_nomem(err);
    for (size_t i = 0; order && i < examples->count; i++)
        order[i] = (uint32_t)rf_examples_at(examples, i);

    tally so_far = {.watcher = watcher};
    for (size_t epoch = 0; st == RF_OK && epoch < recipe->epochs; epoch++) {
        rf_random_shuffle(order, &random, examples->count);
        st = run_epoch(&so_far, trainer,
                       &(rf_examples){examples->data, order, examples->count},
                       &random, err);
    }
    if (st == RF_OK) {
        rf_weights_unpack(shard, trainer->program, trainer->pass.weights);
        *loss = so_far.loss / fmax(1, (double)so_far.seen);
    }
    free(order);
    rf_trainer_destroy(trainer);
    return st;
}
