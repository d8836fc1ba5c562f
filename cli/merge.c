#include <string.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/run.h"
#include "core/memory.h"
#include "formats/checkpoint.h"
#include "formats/safetensors.h"
#include "server/by_hand.h"

typedef struct {
    rf_strings sent, trained; /* file names, sorted */
    rf_plan *plan;

    /* One for each trained file. */
    rf_model **shards;
    double *examples;
    rf_verdict *verdicts;
} merger;

static rf_status list_shards(rf_strings *out, const char *folder, rf_error *err)
{
    rf_strings names = {0};
    rf_status st = rf_folder_list(&names, folder, err);
    for (size_t i = 0; st == RF_OK && i < names.count; i++)
        if (rf_text_ends_with(names.items[i], ".safetensors"))
            st = rf_strings_add(out, names.items[i], err);
    rf_strings_clear(&names);
    if (st == RF_OK && out->count == 0)
        return rf_fail(
            err, RF_EINVAL,
            "%s holds no .safetensors file, so there is nothing to merge",
            folder);
    return st;
}

static rf_status pair_files(merger *m, const options *o, rf_error *err)
{
    rf_path target = rf_path_parent(o->out);
    if (rf_path_is_same(target.text, o->sent) ||
        rf_path_is_same(target.text, o->trained))
        return rf_fail(err, RF_EINVAL,
                       "%s would lie among the shards; choose another --out",
                       o->out);
    RF_TRY(list_shards(&m->sent, o->sent, err));
    RF_TRY(list_shards(&m->trained, o->trained, err));
    size_t paired = 0;
    for (size_t i = 0; i < m->sent.count && paired < m->trained.count; i++)
        paired += strcmp(m->sent.items[i], m->trained.items[paired]) == 0;
    if (paired < m->trained.count)
        return rf_fail(err, RF_EINVAL, "%s/%s has no shard of that name in %s",
                       o->trained, m->trained.items[paired], o->sent);

    m->shards = rf_calloc(paired, sizeof(rf_model *));
    m->examples = rf_calloc(paired, sizeof *m->examples);
    m->verdicts = rf_calloc(paired, sizeof(rf_verdict));
    return m->shards && m->examples && m->verdicts ? RF_OK : rf_fail_nomem(err);
}

static rf_status read_sent(merger *m, const workbench *w, rf_error *err)
{
    uint32_t source = rf_checkpoint_fingerprint(w->model);
    for (size_t i = 0; i < m->trained.count; i++) {
        rf_path path;
        RF_TRY(rf_path_join(&path, w->options.sent, m->trained.items[i], err));
        RF_TRY(rf_checkpoint_read(&m->shards[i], path.text, err));
        rf_status st = rf_shard_align(m->shards[i], w->model, source, err);
        if (st != RF_OK)
            return rf_fail_in(err, st, "%s", path.text);
    }
    return RF_OK;
}

static rf_status read_trained(merger *m, const char *folder, rf_error *err)
{
    for (size_t i = 0; i < m->trained.count; i++) {
        rf_path path;
        rf_model *file;
        RF_TRY(rf_path_join(&path, folder, m->trained.items[i], err));
        RF_TRY(rf_safetensors_read(&file, path.text, err));
        rf_status st =
            rf_shard_take_trained(&m->examples[i], m->shards[i], file, err);
        rf_model_destroy(file);
        if (st != RF_OK)
            return rf_fail_in(err, st, "%s", path.text);
    }
    return RF_OK;
}

/* Sets how many updates counted. */
static rf_status fold(size_t *merged, const merger *m, const workbench *w,
                      rf_error *err)
{
    const char *folder = w->options.trained;
    rf_updates updates = rf_updates_in_memory(m->shards);
    RF_TRY(rf_engine_deliver(w->engine, &w->options.settings, 1, m->plan,
                             &updates, m->examples, err));
    RF_TRY(rf_engine_judge(m->verdicts, w->engine, m->examples, err));
    *merged = 0;
    for (size_t i = 0; i < m->trained.count; i++) {
        if (m->verdicts[i].unsound)
            return rf_fail(
                err, RF_EINVAL,
                "%s/%s: tensor '%s' would not be finite in the model", folder,
                m->trained.items[i], m->verdicts[i].unsound->name);
        if (m->examples[i] == 0)
            console_warn("%s/%s is left out: it trained on no examples", folder,
                         m->trained.items[i]);
        if (m->verdicts[i].excess > 1)
            console_warn("%s/%s is clipped: its update is %.3g times its bound",
                         folder, m->trained.items[i], m->verdicts[i].excess);
        *merged += m->examples[i] > 0;
    }
    if (*merged == 0)
        console_warn("there is no usable update, so the model is unchanged");
    return rf_engine_fold(w->engine, m->examples, m->verdicts, err);
}

static rf_status merge(merger *m, workbench *w, rf_error *err)
{
    const options *o = &w->options;
    RF_TRY(workbench_load(w, o->checkpoint, err));
    RF_TRY(workbench_check_out(w, err));
    RF_TRY(pair_files(m, o, err));
    RF_TRY(read_sent(m, w, err));
    if (rf_shards_have_residuals(m->shards, m->trained.count))
        w->options.settings.residual = RF_RESIDUAL_FROZEN;
    RF_TRY(run_resolve_method(&w->options, err));
    RF_TRY(rf_plan_recover(&m->plan, w->model, m->shards, m->trained.count,
                           o->settings.rule, err));
    RF_TRY(read_trained(m, o->trained, err));
    RF_TRY(workbench_start_engine(w, err));
    size_t merged;
    RF_TRY(fold(&merged, m, w, err));
    RF_TRY(workbench_save(w, err));

    if (o->json)
        return console_json(json_pack("{so sI sI}", "out",
                                      rf_json_of_text(o->out), "clients",
                                      (json_int_t)merged, "left_out",
                                      (json_int_t)(m->sent.count - merged)),
                            err);
    console_row("wrote", "%s", o->out);
    console_row("updates", "%zu of %zu", merged, m->sent.count);
    return RF_OK;
}

static rf_status run_merge(workbench *w, rf_error *err)
{
    merger m = {0};
    rf_status st = merge(&m, w, err);
    for (size_t i = 0; m.shards && i < m.trained.count; i++)
        rf_model_destroy(m.shards[i]);
    free(m.shards);
    free(m.examples);
    free(m.verdicts);
    rf_plan_destroy(m.plan);
    rf_strings_clear(&m.sent);
    rf_strings_clear(&m.trained);
    return st;
}

const command merge_command = {
    "merge",
    MERGE,
    run_merge,
    "MODEL [RUN.yaml]",
    "fold trained shards into the next model",
    "Files are paired by name, and a missing one is a client that dropped "
    "out. Only trained values are taken from them: indices and multipliers "
    "are the ones that were sent. A file's weight is its metadata's "
    "`examples`, else 1.",
    {"model.safetensors --sent sent --trained trained --out "
     "next.safetensors"},
};
