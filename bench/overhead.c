#include "bench/overhead.h"

#include <stdio.h>

#include "backends/sentry.h"
#include "core/clock.h"
#include "core/memory.h"
#include "formats/json.h"
#include "nn/batch.h"
#include "nn/watch.h"
#include "nn/weights.h"

#define SCHEMES ((size_t)RF_CHECK_TILED + 1)

typedef struct {
    size_t layers;
    void *context;
    const char *(*describe)(rf_sides *out, void *context, size_t layer);
    rf_status (*work)(void *context, size_t layer, rf_fault_check scheme,
                      rf_error *err);
} subject;

static rf_fault_policy policy_of(size_t scheme)
{
    return (rf_fault_policy){(rf_fault_check)scheme, RF_COMPUTE_RATIO};
}

static json_t *new_row(const subject *s, size_t layer)
{
    rf_sides sides = {0};
    const char *name = s->describe(&sides, s->context, layer);
    json_t *row = json_pack(
        "{ss s[III] sf ss}", "name", name, "sides", (json_int_t)sides.m,
        (json_int_t)sides.n, (json_int_t)sides.k, "intensity",
        sides.m ? rf_intensity(sides, sizeof(float)) : 0, "choice",
        rf_fault_check_names[rf_scheme_for(policy_of(RF_CHECK_AUTO), sides)]);
    for (size_t scheme = 0; scheme < SCHEMES; scheme++)
        row = rf_json_set(row, rf_fault_check_names[scheme], json_array());
    return row;
}

static rf_status time_pass(json_t *rows, const subject *s, size_t scheme,
                           rf_error *err)
{
    for (size_t layer = 0; layer < s->layers; layer++) {
        double started_s = rf_clock_seconds();
        RF_TRY(s->work(s->context, layer, (rf_fault_check)scheme, err));
        json_t *seconds = json_real(rf_clock_seconds() - started_s);
        if (json_array_append_new(json_object_get(json_array_get(rows, layer),
                                                  rf_fault_check_names[scheme]),
                                  seconds) != 0)
            return rf_fail_nomem(err);
    }
    return RF_OK;
}

/* A scheme has a whole pass to itself, so the caches are as they are in use.
 * Each turn begins with another. */
static rf_status tabulate(const subject *s, size_t turns, rf_error *err)
{
    json_t *rows = json_array();
    for (size_t layer = 0; layer < s->layers; layer++)
        rows = rf_json_append(rows, new_row(s, layer));
    rf_status st = RF_OK;
    for (size_t i = 0; st == RF_OK && i < turns * SCHEMES; i++)
        st = time_pass(rows, s, (i + i / SCHEMES) % SCHEMES, err);
    if (st == RF_OK && (json_dumpf(rows, stdout, 0) != 0 || puts("") < 0))
        st = rf_fail(err, RF_EIO, "cannot print the table");
    json_decref(rows);
    return st;
}

/* ---- Inference ----------------------------------------------------------- */

typedef struct {
    rf_pass pass;
    rf_examples examples;
    const rf_scaling *scaling;
    rf_checksums *checksums[SCHEMES];
} inference;

static const char *describe_step(rf_sides *out, void *context, size_t step)
{
    const inference *x = context;
    *out = rf_checksums_sides(x->checksums[RF_CHECK_AUTO], step);
    return x->pass.program->steps[step].node->name;
}

static rf_status take_step(void *context, size_t step, rf_fault_check scheme,
                           rf_error *err)
{
    inference *x = context;
    if (step == 0)
        rf_batch_load(&x->pass, &x->examples, 0, x->scaling, NULL);
    if (scheme != RF_CHECK_OFF)
        return rf_watch_step(&(rf_fault_counts){0}, &x->pass,
                             x->checksums[scheme], step, err);
    rf_step_forward(&x->pass, &x->pass.program->steps[step]);
    return RF_OK;
}

rf_status overhead_of_inference(const rf_network *network,
                                const rf_model *shard, const rf_dataset *data,
                                size_t batch, size_t turns, rf_error *err)
{
    rf_program *program;
    RF_TRY(rf_program_create(
        &program, &network->graph, shard,
        batch ? batch : rf_program_micro_batch(&network->graph), false, err));
    inference x = {{program, rf_kernels_available(0),
                    rf_weights_pack(program, shard),
                    .arena = rf_calloc(program->arena_floats, sizeof(float))},
                   {data, NULL, data->count},
                   &network->scaling};
    rf_status st = x.pass.weights && x.pass.arena ? RF_OK : rf_fail_nomem(err);
    for (size_t i = RF_CHECK_AUTO; st == RF_OK && i < SCHEMES; i++)
        st = rf_checksums_create(&x.checksums[i], &x.pass, policy_of(i), err);
    if (st == RF_OK)
        st = tabulate(
            &(subject){program->step_count, &x, describe_step, take_step},
            turns, err);
    for (size_t i = 0; i < SCHEMES; i++)
        rf_checksums_destroy(x.checksums[i]);
    free(x.pass.weights);
    free(x.pass.arena);
    rf_program_destroy(program);
    return st;
}

/* ---- The server's fold --------------------------------------------------- */

typedef struct {
    const rf_aggregation *a;
    const double *shares;
    rf_sentry sentry;
} folding;

static const char *describe_tensor(rf_sides *out, void *context, size_t index)
{
    const rf_aggregation *a = ((folding *)context)->a;
    size_t layer = a->layers[index], terms = 0;
    const rf_tensor *t = &a->model->tensors[layer];
    for (size_t c = 0; c < a->plan->client_count; c++)
        terms += a->plan->layers[layer].draws[c].count;
    if (terms)
        *out = (rf_sides){rf_tensor_rows(t), rf_tensor_cols(t), terms};
    return t->name;
}

static rf_status fold_tensor(void *context, size_t index, rf_fault_check scheme,
                             rf_error *err)
{
    folding *f = context;
    f->sentry.policy = policy_of(scheme);
    rf_aggregation one = *f->a;
    rf_backend backend = *one.backend;
    backend.sentry = scheme == RF_CHECK_OFF ? NULL : &f->sentry;
    one.backend = &backend;
    one.layers += index;
    one.layer_count = 1;
    return rf_aggregate_fold(&one, RF_FEDHM, f->shares, err);
}

rf_status overhead_of_fold(const rf_aggregation *a, const double *shares,
                           size_t turns, rf_error *err)
{
    folding f = {a, shares};
    rf_status st =
        tabulate(&(subject){a->layer_count, &f, describe_tensor, fold_tensor},
                 turns, err);
    rf_sentry_rest(&f.sentry);
    return st;
}
