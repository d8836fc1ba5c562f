/* `spectrum`, `shard` and `merge`, with results that stay in memory. */
#include "server/by_hand.h"

#include "cli/console.h"
#include "cli/run.h"
#include "core/memory.h"
#include "formats/checkpoint.h"
#include "formats/safetensors.h"
#include "nn/residual.h"
#include "python/native/call.h"
#include "spectral/select.h"

/* ---- Spectra ------------------------------------------------------------- */

static rf_status give_spectra(const rf_python_request *request,
                              const rf_model *model, const double *values,
                              rf_error *err)
{
    for (const rf_tensor *t = model->tensors; t < model->tensors + model->count;
         t++) {
        if (t->role != RF_ROLE_FACTOR)
            continue;
        size_t side = rf_tensor_side(t);
        rf_python_array array = {0, t->name, "", "F64", 1, &side, values};
        RF_TRY(call_heed(request->give(&array), err));
        values += side;
    }
    return RF_OK;
}

static rf_status spectrum(workbench *w, const rf_python_request *request,
                          rf_error *err)
{
    rf_svd_method method = w->options.settings.svd;
    if (method.kind == RF_SVD_RANDOMIZED)
        return rf_fail(err, RF_EINVAL,
                       "a randomized svd gives only a part of a spectrum");
    if (request->alias) {
        /* Whoever asks for a dict's spectra needs no warning of its order. */
        RF_TRY(call_load_model(w, request, err));
        RF_TRY(rf_select_factors(
            w->model, &(rf_selection){.dense_layers = 1, .keep_recorded = true},
            err));
    } else {
        RF_TRY(workbench_open(w, request->model, err));
    }
    RF_TRY(workbench_select(w, err));
    RF_TRY(workbench_start_engine(w, err));
    double *values;
    RF_TRY(rf_engine_spectra(&values, w->engine, method, err));
    rf_status st = give_spectra(request, w->model, values, err);
    free(values);
    return st;
}

rf_status rf_python_spectrum(const rf_python_request *request, rf_error *err)
{
    return call_conduct(SPECTRUM, spectrum, request, err);
}

/* ---- Sharding ------------------------------------------------------------ */

static rf_status give_shard(const workbench *w,
                            const rf_python_request *request,
                            const rf_plan *plan, size_t client, uint32_t source,
                            rf_error *err)
{
    rf_model *shard;
    RF_TRY(rf_shard_create(&shard, plan, w->model, client, err));
    rf_status st = rf_residuals_subtract(shard, err);
    if (st == RF_OK)
        st = rf_shard_label(shard, plan->keeps[client], source, err);
    if (st == RF_OK)
        st = call_give_model(request, shard, client, err);
    rf_model_destroy(shard);
    return st;
}

static rf_status shard(workbench *w, const rf_python_request *request,
                       rf_error *err)
{
    const options *o = &w->options;
    RF_TRY(run_resolve_method(&w->options, err));
    RF_TRY(call_load_model(w, request, err));
    RF_TRY(workbench_select(w, err));
    uint32_t source = rf_checkpoint_fingerprint(w->model);
    RF_TRY(workbench_start_engine(w, err));

    size_t clients = o->settings.clients;
    rf_member *members;
    RF_TRY(rf_fleet_enlist(&members, &o->fleet, clients, err));
    rf_plan *plan = NULL;
    rf_status st = rf_engine_deal(&plan, w->engine, &o->settings, o->round,
                                  members, clients, err);
    for (size_t client = 0; st == RF_OK && client < clients; client++)
        st = give_shard(w, request, plan, client, source, err);
    rf_plan_destroy(plan);
    free(members);
    return st;
}

rf_status rf_python_shard(const rf_python_request *request, rf_error *err)
{
    return call_conduct(SHARD, shard, request, err);
}

/* ---- Merging ------------------------------------------------------------- */

typedef struct {
    const rf_python_request *request;
    rf_plan *plan;

    /* By update. */
    rf_model **shards;
    double *examples;
    rf_verdict *verdicts;
} merger;

/* A failure names the file last supplied, which Python knows a better name for.
 */
static rf_status read_sent(merger *m, const rf_model *model, rf_error *err)
{
    uint32_t source = rf_checkpoint_fingerprint(model);
    for (size_t i = 0; i < m->request->updates; i++) {
        const char *path;
        RF_TRY(call_heed(m->request->supply(&path, i, false), err));
        RF_TRY(rf_checkpoint_read(&m->shards[i], path, err));
        rf_status st = rf_shard_align(m->shards[i], model, source, err);
        if (st != RF_OK)
            return rf_fail_in(err, st, "%s", path);
    }
    return RF_OK;
}

static rf_status read_trained(merger *m, rf_error *err)
{
    for (size_t i = 0; i < m->request->updates; i++) {
        const char *path;
        rf_model *file;
        RF_TRY(call_heed(m->request->supply(&path, i, true), err));
        RF_TRY(rf_safetensors_read(&file, path, err));
        rf_status st =
            rf_shard_take_trained(&m->examples[i], m->shards[i], file, err);
        rf_model_destroy(file);
        if (st != RF_OK)
            return rf_fail_in(err, st, "%s", path);
    }
    return RF_OK;
}

static rf_status fold(const merger *m, const workbench *w, rf_error *err)
{
    rf_updates updates = rf_updates_in_memory(m->shards);
    RF_TRY(rf_engine_deliver(w->engine, &w->options.settings, 1, m->plan,
                             &updates, m->examples, err));
    RF_TRY(rf_engine_judge(m->verdicts, w->engine, m->examples, err));
    bool usable = false;
    for (size_t i = 0; i < m->request->updates; i++) {
        if (m->verdicts[i].unsound)
            return rf_fail(
                err, RF_EINVAL,
                "an update of tensor '%s' would not be finite in the model",
                m->verdicts[i].unsound->name);
        usable |= m->examples[i] > 0;
    }
    if (!usable)
        console_warn("there is no usable update, so the model is unchanged");
    return rf_engine_fold(w->engine, m->examples, m->verdicts, err);
}

static rf_status merge_with(merger *m, workbench *w, rf_error *err)
{
    if (!m->shards || !m->examples || !m->verdicts)
        return rf_fail_nomem(err);
    RF_TRY(call_load_model(w, m->request, err));
    RF_TRY(read_sent(m, w->model, err));
    if (rf_shards_have_residuals(m->shards, m->request->updates))
        w->options.settings.residual = RF_RESIDUAL_FROZEN;
    RF_TRY(run_resolve_method(&w->options, err));
    RF_TRY(rf_plan_recover(&m->plan, w->model, m->shards, m->request->updates,
                           w->options.settings.rule, err));
    RF_TRY(read_trained(m, err));
    RF_TRY(workbench_start_engine(w, err));
    RF_TRY(fold(m, w, err));

    /* Other ranks may hold some of the tensors. */
    rf_model *merged;
    RF_TRY(rf_engine_truncate(&merged, w->engine, RF_KEEP_ALL, err));
    rf_status st = call_give_model(m->request, merged, 0, err);
    rf_model_destroy(merged);
    return st;
}

static rf_status merge(workbench *w, const rf_python_request *request,
                       rf_error *err)
{
    size_t count = request->updates;
    merger m = {
        .request = request,
        .shards = rf_calloc(count, sizeof(rf_model *)),
        .examples = rf_calloc(count, sizeof *m.examples),
        .verdicts = rf_calloc(count, sizeof(rf_verdict)),
    };
    rf_status st = merge_with(&m, w, err);
    for (size_t i = 0; m.shards && i < count; i++)
        rf_model_destroy(m.shards[i]);
    free(m.shards);
    free(m.examples);
    free(m.verdicts);
    rf_plan_destroy(m.plan);
    return st;
}

rf_status rf_python_merge(const rf_python_request *request, rf_error *err)
{
    return call_conduct(MERGE, merge, request, err);
}
