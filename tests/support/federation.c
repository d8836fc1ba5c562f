#include "tests/support/federation.h"

#include "sampling/fleet.h"

rf_model *model_of_every_role(void)
{
    rf_model *model = empty_model();
    add_whole_tensor(model, "tall", RF_ROLE_FACTOR, RF_F32, SHAPE(41, 25));
    add_whole_tensor(model, "wide", RF_ROLE_FACTOR, RF_F16, SHAPE(10, 5, 3, 3));
    add_whole_tensor(model, "square", RF_ROLE_FACTOR, RF_F32, SHAPE(3, 3));
    add_whole_tensor(model, "bias", RF_ROLE_DENSE, RF_F32, SHAPE(41));
    add_whole_tensor(model, "statistic", RF_ROLE_BUFFER, RF_F64, SHAPE(2, 5));
    add_whole_tensor(model, "counter", RF_ROLE_BUFFER, RF_I64, SHAPE(6));
    add_whole_tensor(model, "frozen", RF_ROLE_FROZEN, RF_F32, SHAPE(4, 4));
    return model;
}

/* Counters take either sign, and more digits than a double has. */
static void train(rf_model *shard, rf_random *random)
{
    for (rf_tensor *t = shard->tensors; t < shard->tensors + shard->count; t++)
        for (size_t i = 0; i < rf_tensor_values(t, t->terms); i++)
            if (t->dtype == RF_I64)
                ((int64_t *)t->data)[i] = (int64_t)rf_random_bits(random);
            else
                ((float *)t->data)[i] += (float)rf_random_normal(random) / 2;
}

static federation deal(rf_model *model, const char *fleet, size_t clients,
                       rf_strategy strategy)
{
    CHECK(clients <= FEDERATION_CLIENTS && model->count <= FEDERATION_LAYERS);
    rf_fleet classes;
    rf_member *members;
    CHECK_OK(rf_fleet_parse(&classes, fleet, &err));
    CHECK_OK(rf_fleet_enlist(&members, &classes, clients, &err));
    rf_random random = test_random("federation");
    rf_dealer dealer = {strategy, .seed = rf_random_bits(&random),
                        .members = members, .member_count = clients};
    federation f = {model, plan_with_random_terms(model, &dealer),
                    .count = clients};
    free(members);

    for (size_t c = 0; c < clients; c++) {
        CHECK_OK(rf_shard_create(&f.sent[c], f.plan, model, c, &err));
        CHECK_OK(rf_shard_create(&f.trained[c], f.plan, model, c, &err));
        train(f.trained[c], &random);
        f.examples[c] = (double)(1 + rf_random_below(&random, 600));
    }
    return f;
}

federation federation_create(rf_model *model, const char *fleet, size_t clients)
{
    return deal(model, fleet, clients, RF_UNBIASED);
}

federation federation_of_top_n(rf_model *model, const char *fleet,
                               size_t clients)
{
    return deal(model, fleet, clients, RF_TOP_N);
}

void federation_destroy(federation *f)
{
    for (size_t c = 0; c < f->count; c++) {
        rf_model_destroy(f->sent[c]);
        rf_model_destroy(f->trained[c]);
    }
    rf_plan_destroy(f->plan);
    rf_model_destroy(f->model);
}

static rf_status read_strictly(const void **values, void *scratch,
                               void *context, size_t client, size_t layer,
                               rf_span span, rf_error *error)
{
    const federation *f = context;
    const rf_tensor *t = &f->trained[client]->tensors[layer];
    if (f->examples[client] == 0 || t->role == RF_ROLE_FROZEN)
        return rf_fail(error, RF_EIO, "client %zu sent no '%s'", client,
                       t->name);
    *values = scratch;
    return rf_tensor_read(scratch, t, span, error);
}

aggregator *aggregator_create(federation *f, backend_kind kind, size_t threads)
{
    aggregator *g = rf_calloc(1, sizeof *g);
    CHECK(g);
    g->backend = backend_open(kind, threads);
    g->updates = (rf_updates){read_strictly, f};
    g->a = (rf_aggregation){
        .model = empty_model(),
        .weights = g->weights,
        .plan = f->plan,
        .updates = &g->updates,
        .layers = g->layers,
        .layer_count = f->model->count,
        .backend = &g->backend,
    };
    for (size_t l = 0; l < f->model->count; l++) {
        CHECK_OK(rf_model_add_copy(g->a.model, &f->model->tensors[l], &err));
        const rf_tensor *t = &g->a.model->tensors[l];
        if (t->role == RF_ROLE_FACTOR)
            g->weights[l] =
                pushed_array(&g->backend, t->data, rf_tensor_values(t, 0));
        g->layers[f->model->count - 1 - l] = l; /* not the model's own order */
    }
    return g;
}

void aggregator_destroy(aggregator *g)
{
    for (size_t l = 0; l < FEDERATION_LAYERS; l++)
        rf_array_clear(&g->weights[l], &g->backend);
    rf_model_destroy(g->a.model);
    backend_close(&g->backend);
    free(g);
}
