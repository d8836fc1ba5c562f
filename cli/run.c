#include "cli/run.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "cli/capacity.h"
#include "cli/console.h"
#include "cli/run_file.h"
#include "core/memory.h"
#include "formats/run_folder.h"
#include "server/moments.h"

/* ---- The folder ---------------------------------------------------------- */

/* Without --out, a run's own folder or run.yaml says which one to resume. */
static rf_status name_folder(run *r, const options *o, rf_error *err)
{
    if (o->out) {
        RF_TRY(rf_run_folder_check_output(o->out, err));
        return rf_path_format(&r->folder, err, "%s", o->out);
    }
    if (!o->resume)
        return RF_OK;
    if (o->run_file && rf_path_is_folder(o->run_file))
        return rf_path_format(&r->folder, err, "%s", o->run_file);
    if (!o->run_file || strcmp(rf_path_name(o->run_file), RF_RUN_FILE) != 0)
        return rf_fail(err, RF_EINVAL,
                       "--resume needs --out, the folder of the run");
    r->folder = rf_path_parent(o->run_file);
    return RF_OK;
}

/* runs/MODEL-DATE-TIME, numbered on if two runs start within a second. */
static rf_status invent_folder(rf_path *out, const char *model, rf_error *err)
{
    char stamp[32];
    time_t now = time(NULL);
    strftime(stamp, sizeof stamp, "%Y%m%d-%H%M%S",
             localtime_r(&now, &(struct tm){0}));
    const char *name = model && rf_builtin_text(model) ? model : "run";
    RF_TRY(rf_folder_create("runs", err));
    RF_TRY(rf_path_format(out, err, "runs/%s-%s", name, stamp));
    for (unsigned number = 2; mkdir(out->text, 0777) != 0; number++) {
        if (errno != EEXIST)
            return rf_fail_errno(err, "create", out->text);
        RF_TRY(rf_path_format(out, err, "runs/%s-%s-%u", name, stamp, number));
    }
    return rf_folder_sync("runs", err);
}

static rf_status refuse_if_taken(const run *r, rf_error *err)
{
    if (r->folder.text[0] && rf_store_holds_run(r->folder.text))
        return rf_fail(err, RF_EINVAL,
                       "%s holds a run already; add --resume to continue it, "
                       "or choose another --out",
                       r->folder.text);
    return RF_OK;
}

static rf_status take_up(run *r, workbench *w, rf_error *err)
{
    r->resumed = true;
    RF_TRY(rf_store_open(&r->store, r->folder.text, err));
    RF_TRY(options_read(&r->stored, w->options.command, 0, NULL, err));
    RF_TRY(run_file_read(&r->stored, r->folder.text, FROM_RESUMED_RUN, err));
    /* A run that does not record a weight decay has none. */
    RF_TRY(options_settle(&r->stored, "weight-decay", "0", err));
    RF_TRY(run_file_read(&w->options, r->folder.text, FROM_RESUMED_RUN, err));
    RF_TRY(rf_store_load(&w->model, &r->rounds_done, r->store, err));
    r->has_model = w->model != NULL;
    if (!r->has_model && !run_file_is_ours(r->folder.text))
        return rf_fail(err, RF_EINVAL,
                       "a run in %s would overwrite your own " RF_RUN_FILE
                       "; choose another --out",
                       r->folder.text);
    size_t least =
        (size_t)r->rounds_done + (r->rounds_done < r->stored.settings.rounds);
    if (w->options.settings.rounds < least)
        return rf_fail(
            err, RF_EINVAL,
            "--rounds %zu leaves nothing to do: the run has done %" PRIu64,
            w->options.settings.rounds, r->rounds_done);
    return r->has_model ? rf_path_join(&w->model_path, r->folder.text,
                                       RF_MODEL_FILE, err)
                        : RF_OK;
}

/* The options go first, so that a folder with a model can always be resumed. */
static rf_status record(run *r, workbench *w, rf_error *err)
{
    char *text;
    RF_TRY(run_file_format(&text, &w->options, err));
    rf_status st = r->folder.text[0]
                       ? RF_OK
                       : invent_folder(&r->folder, w->options.model, err);
    if (st == RF_OK && !r->resumed)
        st = rf_store_open(&r->store, r->folder.text, err);
    if (st == RF_OK && !r->resumed)
        st = refuse_if_taken(r, err); /* now that it is locked */
    if (st == RF_OK)
        st = rf_store_write_options(r->store, text, err);
    if (st == RF_OK)
        st = run_restrict_records(r, &w->options, err);
    if (st == RF_OK)
        st = run_store_private_fingerprints(r, &w->options, err);
    free(text);
    return st == RF_OK && !r->has_model
               ? rf_store_commit(r->store, w->model, &(rf_metrics){0}, err)
               : st;
}

/* ---- The model and the data ---------------------------------------------- */

/* A model that is there already brings its network, if it records one. */
static rf_status find_start(const run *r, workbench *w, rf_error *err)
{
    options *o = &w->options;
    if (!r->has_model && r->host && r->host->start) {
        w->model = r->host->start;
        r->host->start = NULL;
    } else if (!r->has_model && o->init) {
        RF_TRY(workbench_open(w, o->init, err));
    }
    if (run_has_own_trainer(r))
        return RF_OK;
    bool recorded = w->model && rf_model_get(w->model, RF_KEY_ARCHITECTURE);
    if (recorded || (w->model && !o->model && o->command != SERVE))
        RF_TRY(workbench_recall(w, !r->has_model, err));
    return workbench_name_classes(w, err);
}

static rf_status prepare_model(run *r, workbench *w, rf_error *err)
{
    if (!w->model)
        RF_TRY(rf_network_declare(&w->model, &w->network.graph,
                                  w->options.settings.seed, err));
    bool known = w->network.graph.count > 0;
    rf_status st =
        known ? rf_network_adopt(w->model, &w->network.graph, err) : RF_OK;
    if (st != RF_OK)
        return rf_fail_in(err, st, "%s", w->model_path.text);

    RF_TRY(run_identify_clients(r, w, err));
    if (r->has_model)
        return RF_OK;
    RF_TRY(workbench_select(w, err));
    return known ? rf_network_record(w->model, &w->network, err) : RF_OK;
}

static rf_status start_optimizer(const run *r, workbench *w, rf_error *err)
{
    const rf_server_optimizer *optimizer = &w->options.settings.optimizer;
    if (optimizer->kind == RF_PLAIN)
        return RF_OK;
    bool gone_back = rf_moments_are_later(r->folder.text, r->rounds_done);
    if (gone_back)
        console_warn("the run goes back to round %" PRIu64
                     ", and its server optimiser starts again from rest",
                     r->rounds_done);
    RF_TRY(rf_moments_open(&w->moments, w->model, optimizer, r->folder.text,
                           gone_back ? 0 : r->rounds_done, err));
    return rf_engine_adopt_moments(w->engine, w->moments, err);
}

/* ---- Opening ------------------------------------------------------------- */

static bool has_start(const run *r, const options *o)
{
    return o->init || (r->host && r->host->start);
}

static rf_status check_own_trainer(const run *r, const options *o,
                                   rf_error *err)
{
    if (o->probes & RF_PROBE_CUT)
        return rf_fail(err, RF_EINVAL,
                       "record: cut needs the built-in trainer, and cannot go "
                       "with a train function");
    if (o->settings.mischief.attackers > 0 &&
        o->settings.mischief.attack == RF_ATTACK_LABELS)
        return rf_fail(err, RF_EINVAL,
                       "attack: labels needs the built-in trainer; a train "
                       "function can reverse its own");
    const char *native = o->data             ? "data"
                         : o->test           ? "test"
                         : o->model          ? "model"
                         : o->validation > 0 ? "validation"
                         : o->settings.holdout > 0 && !r->host->evaluate
                             ? "holdout"
                             : NULL;
    if (native)
        return rf_fail(err, RF_EINVAL,
                       "%s '%s', which is for the built-in trainer and cannot "
                       "go with a train function",
                       options_origin(o, native) == FROM_RESUMED_RUN
                           ? "the run has"
                           : "the options have",
                       native);
    if (!r->has_model && !has_start(r, o))
        return rf_fail(err, RF_EINVAL,
                       "a train function needs init, the model to start from");
    if (options_origin(o, "clients") <= BY_DEFAULT)
        return rf_fail(err, RF_EINVAL,
                       "a train function needs clients, their number");
    return RF_OK;
}

static rf_status check_options(const run *r, const options *o, rf_error *err)
{
    if (o->resume && !r->resumed && !o->data && !o->test && !o->classes &&
        !has_start(r, o))
        return rf_fail(err, RF_EINVAL, "%s holds no run to resume",
                       r->folder.text);
    if (o->settings.strategy == RF_CUSTOM && !o->settings.designer.design)
        return rf_fail(err, RF_EINVAL,
                       "%s custom strategy is a Python function; give it to "
                       "refract.simulate as strategy=",
                       r->resumed ? "this run's" : "the");
    return run_has_own_trainer(r) ? check_own_trainer(r, o, err)
                                  : options_check_required(o, err);
}

static rf_status resolve_memory(workbench *w, rf_error *err)
{
    if (!w->options.memory.count)
        return RF_OK;
    RF_TRY(capacity_resolve_fleet(w, err));
    return run_resolve_fleet(&w->options, err);
}

static rf_status resolve_from_model(workbench *w, rf_error *err)
{
    RF_TRY(workbench_record_budget(w, err));
    return resolve_memory(w, err);
}

static rf_status resolve_from_start(const run *r, workbench *w, rf_error *err)
{
    options *o = &w->options;
    bool overruled = !run_start_decides(o);
    RF_TRY(run_resolve_start(w, err));
    RF_TRY(run_resolve_settings(o, true, err));
    RF_TRY(resolve_from_model(w, err));
    return overruled ? workbench_warn_of_wreck(w, run_has_own_trainer(r), err)
                     : RF_OK;
}

rf_status run_open(run *r, workbench *w, rf_error *err)
{
    options *o = &w->options;
    RF_TRY(name_folder(r, o, err));
    if (o->resume && rf_store_holds_run(r->folder.text))
        RF_TRY(take_up(r, w, err));
    else
        RF_TRY(refuse_if_taken(r, err));
    RF_TRY(check_options(r, o, err));
    RF_TRY(run_resolve_best(o, r->host, err));
    /* The method waits for a model that is given, and the cohort may wait for
     * the data. */
    bool new_start = has_start(r, o) && !r->has_model;
    if (!new_start)
        RF_TRY(run_resolve_settings(o, has_start(r, o), err));
    if (!o->data || o->command == SERVE ||
        options_origin(o, "clients") != BY_DEFAULT)
        RF_TRY(run_resolve_cohort(o, err));

    RF_TRY(find_start(r, w, err));
    if (r->has_model) {
        if (o->command != SERVE)
            RF_TRY(options_settle(o, "partition",
                                  options_text(&r->stored, "partition"), err));
        RF_TRY(run_resolve_from_network(o, &w->network, err));
        RF_TRY(resolve_memory(w, err));
        RF_TRY(run_file_compare(o, &r->stored, err));
    }
    if (!run_has_own_trainer(r))
        RF_TRY(run_read_data(r, w, err));
    RF_TRY(run_resolve_from_network(o, &w->network, err));
    RF_TRY(prepare_model(r, w, err));
    RF_TRY(workbench_start_engine(w, err));
    if (new_start)
        RF_TRY(resolve_from_start(r, w, err));
    else if (!r->has_model)
        RF_TRY(resolve_from_model(w, err));
    RF_TRY(run_resolve_chance(o, w->model, err));
    RF_TRY(run_open_ledger(r, w, err));
    RF_TRY(start_optimizer(r, w, err));
    if (o->command & SERVING)
        RF_TRY(rf_access_listen(&r->access, &o->access,
                                r->resumed ? r->folder.text : NULL, err));
    bool finished = r->has_model &&
                    r->stored.settings.rounds == r->rounds_done &&
                    o->settings.rounds == r->rounds_done;
    RF_TRY(finished ? run_restrict_records(r, o, err) : record(r, w, err));
    run_fit_budget(r, o);
    return RF_OK;
}

void run_clear(run *r)
{
    rf_partition_destroy(r->partition);
    rf_strings_clear(&r->owners);
    rf_store_close(r->store);
    rf_access_clear(&r->access);
    options_clear(&r->stored);
}
