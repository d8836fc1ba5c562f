#include <fnmatch.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/run.h"
#include "core/memory.h"
#include "formats/checkpoint.h"
#include "nn/residual.h"
#include "server/by_hand.h"

/* A merge needs the shards that were sent, and must meet none but those. */
static rf_status prepare_folder(const char *folder, rf_error *err)
{
    RF_TRY(rf_folder_create(folder, err));
    rf_strings names = {0};
    rf_status st = rf_folder_list(&names, folder, err);
    for (size_t i = 0; st == RF_OK && i < names.count; i++)
        if (fnmatch("shard-*.safetensors", names.items[i], 0) == 0)
            st = rf_fail(
                err, RF_EINVAL,
                "%s holds shards already; choose another --out, or remove them",
                folder);
    rf_strings_clear(&names);
    return st;
}

static rf_status path_of(rf_path *out, const workbench *w, size_t client,
                         rf_error *err)
{
    return rf_path_format(out, err, "%s/shard-%04zu.safetensors",
                          w->options.out, client);
}

static rf_status write_shard(const workbench *w, const rf_plan *plan,
                             size_t client, uint32_t source, rf_error *err)
{
    rf_path path;
    rf_model *shard;
    RF_TRY(path_of(&path, w, client, err));
    RF_TRY(rf_shard_create(&shard, plan, w->model, client, err));
    rf_status st = rf_residuals_subtract(shard, err);
    if (st == RF_OK)
        st = rf_shard_label(shard, plan->keeps[client], source, err);
    if (st == RF_OK)
        st = rf_checkpoint_write(path.text, shard, RF_STORE_OWN_TYPES, err);
    rf_model_destroy(shard);
    return st;
}

/* Writes all of them or none. */
static rf_status write_shards(const workbench *w, const rf_plan *plan,
                              uint32_t source, rf_error *err)
{
    RF_TRY(prepare_folder(w->options.out, err));

    const atomic_bool *interrupted = catch_interruptions(NULL);
    rf_status st = RF_OK;
    size_t tried = 0;
    while (st == RF_OK && tried < plan->client_count)
        st = *interrupted
                 ? rf_fail(err, RF_ECANCELLED, "interrupted; no shard is left")
                 : write_shard(w, plan, tried++, source, err);
    for (size_t client = 0; st != RF_OK && client < tried; client++) {
        rf_path path;
        rf_error ignored;
        if (path_of(&path, w, client, &ignored) == RF_OK)
            unlink(path.text);
    }
    return st;
}

static rf_status report(const workbench *w, const rf_plan *plan, rf_error *err)
{
    size_t bytes = 0, count = plan->client_count;
    for (size_t client = 0; client < count; client++)
        bytes += rf_plan_bytes_down(plan, w->model, client);
    if (w->options.json)
        return console_json(
            json_pack("{so sI sI sI}", "out", rf_json_of_text(w->options.out),
                      "shards", (json_int_t)count, "bytes", (json_int_t)bytes,
                      "model_bytes", (json_int_t)rf_model_bytes(w->model)),
            err);
    console_row("wrote", "%zu shards in %s", count, w->options.out);
    console_row("mean size", "%.0f bytes, of the model's %zu",
                (double)bytes / (double)count, rf_model_bytes(w->model));
    return RF_OK;
}

static rf_status run_shard(workbench *w, rf_error *err)
{
    const options *o = &w->options;
    RF_TRY(run_resolve_method(&w->options, err));
    RF_TRY(workbench_load(w, o->checkpoint, err));
    RF_TRY(workbench_check_out(w, err));
    RF_TRY(workbench_select(w, err));
    uint32_t source = rf_checkpoint_fingerprint(w->model);
    RF_TRY(workbench_start_engine(w, err));

    rf_member *members;
    RF_TRY(rf_fleet_enlist(&members, &o->fleet, o->settings.clients, err));
    rf_plan *plan = NULL;
    rf_status st = rf_engine_deal(&plan, w->engine, &o->settings, o->round,
                                  members, o->settings.clients, err);
    if (st == RF_OK)
        st = write_shards(w, plan, source, err);
    if (st == RF_OK)
        st = report(w, plan, err);
    rf_plan_destroy(plan);
    free(members);
    return st;
}

const command shard_command = {
    "shard",
    SHARD,
    run_shard,
    "MODEL [RUN.yaml]",
    "write one round's shards as files",
    "It works on any safetensors checkpoint, and writes "
    "shard-0000.safetensors and so on. A factorised tensor NAME becomes "
    "NAME.u, NAME.v, NAME.omega and NAME.index, and equals u diag(omega) v. "
    "Train u, v and the other tensors, and bring them back with `refract "
    "merge`.",
    {"model.safetensors --keep 0.1 --clients 10 --out sent"},
};
