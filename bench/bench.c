/* Refract's side of bench/compare.py and faults.py: sets a model and its shards
 * up on one thread, and then, for each line "WORK TIMES" of input, does that
 * work so many times and prints the seconds that one took. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "bench/overhead.h"
#include "bench/peak.h"
#include "core/clock.h"
#include "core/memory.h"
#include "formats/checkpoint.h"
#include "nn/train.h"
#include "sampling/deal.h"
#include "server/engine.h"
#include "spectral/select.h"

enum { CLIENTS = 10, BATCH = 32, CLASSES = 10, TURNS = 41 };

typedef struct {
    rf_backend backend;
    rf_network network;
    rf_model *model, *shards[CLIENTS];
    rf_engine *engine;
    rf_member *members;
    rf_plan *plan;
    rf_dataset *data;
    rf_trainer *trainer;
} fixture;

/* The default method's way to shards. */
static const rf_settings leading = {.strategy = RF_TOP_N,
                                    .budget = RF_BUDGET_SPECTRAL};

static const rf_settings settings = {
    .strategy = RF_COLLECTIVE,
    .recipe = {.batch = BATCH,
               .rate = 0.03,
               .momentum = 0.9,
               .decay = 1e-4,
               .clip_lr = 10,
               .clip_norm = 1},
};

static rf_status make_data(fixture *f, rf_extent input, rf_error *err)
{
    RF_TRY(rf_dataset_create(&f->data, BATCH, input, true, err));
    rf_random random = rf_random_stream(1, "bench", 0, "");
    for (size_t i = 0; i < BATCH * rf_extent_values(input); i++)
        f->data->bytes[i] = (uint8_t)rf_random_below(&random, 256);
    for (size_t i = 0; i < BATCH; i++)
        f->data->labels[i] = (uint32_t)rf_random_below(&random, CLASSES);
    return rf_scaling_parse(&f->network.scaling, "0.5:0.29", err);
}

/* The peer works on the same model and shards, which go to `folder`. */
static rf_status hand_over(const fixture *f, const char *folder, rf_error *err)
{
    for (size_t c = 0; c <= CLIENTS; c++) {
        char *path = c < CLIENTS ? rf_format("%s/%zu.safetensors", folder, c)
                                 : rf_format("%s/model.safetensors", folder);
        rf_status st = path ? rf_checkpoint_write(
                                  path, c < CLIENTS ? f->shards[c] : f->model,
                                  RF_STORE_FLOAT32, err)
                            : rf_fail_nomem(err);
        free(path);
        RF_TRY(st);
    }
    return RF_OK;
}

static rf_status make_shards(fixture *f, const rf_settings *how, rf_error *err)
{
    rf_plan_destroy(f->plan);
    RF_TRY(
        rf_engine_deal(&f->plan, f->engine, how, 1, f->members, CLIENTS, err));
    for (size_t c = 0; c < CLIENTS; c++) {
        rf_model_destroy(f->shards[c]);
        RF_TRY(rf_shard_create(&f->shards[c], f->plan, f->model, c, err));
    }
    return RF_OK;
}

/* A checkpoint has all its matrices factorised, and is not trained. */
static rf_status make_model(fixture *f, const char *model, const char *input,
                            rf_error *err)
{
    if (!rf_builtin_text(model)) {
        RF_TRY(rf_checkpoint_read(&f->model, model, err));
        return rf_select_factors(
            f->model, &(rf_selection){.factorize = {(char *[]){"*"}, 1}}, err);
    }
    rf_sizing sizing = {.classes = CLASSES, .width = 1};
    RF_TRY(rf_extent_parse(&sizing.input, input, err));
    RF_TRY(rf_architecture_read(&f->network.graph, model, sizing, err));
    RF_TRY(rf_network_initialize(&f->model, &f->network.graph, 1, err));
    RF_TRY(make_data(f, sizing.input, err));
    return rf_select_factors(f->model, &(rf_selection){.dense_layers = 1}, err);
}

static rf_status set_up(fixture *f, const char *keep, rf_error *err)
{
    f->backend = rf_backend_openblas(NULL);
    RF_TRY(rf_engine_create(&f->engine, f->model,
                            &(rf_post){&f->backend, &rf_collectives_single},
                            err));
    rf_fleet fleet;
    RF_TRY(rf_fleet_parse(&fleet, keep, err));
    RF_TRY(rf_fleet_enlist(&f->members, &fleet, CLIENTS, err));
    return make_shards(f, &settings, err);
}

/* ---- The works ----------------------------------------------------------- */

static rf_status shards(fixture *f, rf_error *err)
{
    return make_shards(f, &leading, err);
}

static rf_status sampled_shards(fixture *f, rf_error *err)
{
    return make_shards(f, &settings, err);
}

/* The first tensor's draws alone, from values that fall as a power. */
static rf_status sample(fixture *f, rf_error *err)
{
    const rf_tensor *t = f->model->tensors;
    size_t side = rf_tensor_side(t);
    double *values = rf_malloc(side, sizeof *values);
    for (size_t i = 0; values && i < side; i++)
        values[i] = 1 / sqrt((double)i + 1);
    rf_dealer dealer = {RF_COLLECTIVE, RF_CONDITIONAL_POISSON,
                        .members = f->members, .member_count = CLIENTS};
    rf_plan *plan = NULL;
    rf_status st =
        values ? rf_plan_create(&plan, f->model, f->members, CLIENTS, err)
               : rf_fail_nomem(err);
    if (st == RF_OK)
        st = rf_deal_layer(plan->layers, &dealer, t, values, side, err);
    rf_plan_destroy(plan);
    free(values);
    return st;
}

/* As many operations as the products of `aggregate` have. */
static rf_status peak(fixture *f, rf_error *err)
{
    double operations = 0;
    for (size_t c = 0; c < CLIENTS; c++)
        for (size_t i = 0; i < f->model->count; i++)
            operations +=
                2 * (double)(f->shards[c]->tensors[i].terms *
                             rf_tensor_values(&f->model->tensors[i], 0));
    return multiply_and_add(operations) > 0
               ? RF_OK
               : rf_fail(err, RF_ENUMERIC, "the sums are wrong");
}

static rf_status fold(fixture *f, bool by_layer, rf_error *err)
{
    const rf_engine *e = f->engine;
    rf_updates updates = rf_updates_in_memory(f->shards);
    double shares[CLIENTS];
    for (size_t c = 0; c < CLIENTS; c++)
        shares[c] = 1.0 / CLIENTS;
    rf_aggregation a = {f->model, e->weights,     f->plan,    &updates,
                        e->owned, e->owned_count, &f->backend};
    return by_layer ? overhead_of_fold(&a, shares, TURNS, err)
                    : rf_aggregate_fold(&a, RF_FEDHM, shares, err);
}

static rf_status aggregate(fixture *f, rf_error *err)
{
    return fold(f, false, err);
}

static rf_status checked_fold(fixture *f, rf_error *err)
{
    return fold(f, true, err);
}

static rf_status checked_eval(fixture *f, rf_error *err)
{
    return overhead_of_inference(&f->network, f->shards[0], f->data, 0, TURNS,
                                 err);
}

static rf_status checked_predict(fixture *f, rf_error *err)
{
    return overhead_of_inference(&f->network, f->shards[0], f->data, 1, TURNS,
                                 err);
}

static rf_status step(fixture *f, rf_error *err)
{
    if (!f->trainer)
        RF_TRY(rf_trainer_create(&f->trainer, &f->network, f->shards[0],
                                 &settings.recipe, NULL, err));
    double loss;
    return rf_trainer_step(&loss, f->trainer,
                           &(rf_examples){f->data, NULL, BATCH}, NULL, err);
}

static rf_status obey(fixture *f, char *line, rf_error *err)
{
    static const char *const names[] = {
        "shards", "sampled-shards", "sample",       "aggregate",       "peak",
        "step",   "checked-fold",   "checked-eval", "checked-predict", NULL};
    static rf_status (*const works[])(fixture *, rf_error *) = {
        shards, sampled_shards, sample,       aggregate,      peak,
        step,   checked_fold,   checked_eval, checked_predict};
    int work = rf_word_index(names, strsep(&line, " "));
    if (work < 0 || !line)
        return rf_fail(err, RF_EINVAL,
                       "a line is a work and its number of times");
    unsigned long times = strtoul(line, NULL, 10);
    double started_s = rf_clock_seconds();
    for (unsigned long i = 0; i < times; i++)
        RF_TRY(works[work](f, err));
    printf("%.9f\n", (rf_clock_seconds() - started_s) / (double)times);
    return RF_OK;
}

static rf_status serve(fixture *f, int argc, char **argv, rf_error *err)
{
    if (argc != 5)
        return rf_fail(err, RF_EINVAL, "usage: bench MODEL CxHxW KEEP FOLDER");
    RF_TRY(make_model(f, argv[1], argv[2], err));
    RF_TRY(set_up(f, argv[3], err));
    RF_TRY(hand_over(f, argv[4], err));
    printf("%s kernels, OpenBLAS for %s\n", rf_kernels_available(0)->name,
           rf_openblas_kernel());
    for (char line[64]; fflush(stdout) == 0 && fgets(line, sizeof line, stdin);)
        RF_TRY(obey(f, line, err));
    return RF_OK;
}

int main(int argc, char **argv)
{
    rf_openblas_restart(argv);
    static fixture f; /* it lasts as long as the process */
    rf_error err;
    if (serve(&f, argc, argv, &err) == RF_OK)
        return 0;
    fprintf(stderr, "bench: %s\n", err.message);
    return 1;
}
