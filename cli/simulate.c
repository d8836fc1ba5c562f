#include <inttypes.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/run.h"
#include "core/clock.h"
#include "core/memory.h"
#include "server/simulator.h"

typedef struct {
    workbench *w;
    run run;
    rf_member *members;
    rf_local *locals;
    progress progress;
    rf_metrics latest;
    bool learnt; /* from any update, since this process began */
    const atomic_bool *interrupted;
} federation;

static rf_status evaluate(rf_metrics *metrics, const federation *f,
                          rf_error *err)
{
    const workbench *w = f->w;
    rf_examples validation = rf_partition_validation(f->run.partition);
    if (validation.count)
        RF_TRY(rf_evaluate(&metrics->validation, &w->network, w->model,
                           &validation, w->pool, f->interrupted, err));
    if (!w->test)
        return RF_OK;
    return rf_evaluate(&metrics->test, &w->network, w->model,
                       &(rf_examples){w->test, NULL, w->test->count}, w->pool,
                       f->interrupted, err);
}

static rf_status commit(void *context, rf_metrics *metrics, rf_error *err)
{
    federation *f = context;
    const options *o = &f->w->options;
    if (metrics->round == o->settings.rounds ||
        (o->eval_every && metrics->round % o->eval_every == 0))
        RF_TRY(evaluate(metrics, f, err));
    f->learnt |= metrics->clients > 0;
    if (metrics->round == o->settings.rounds && !f->learnt)
        return rf_fail(err, RF_ENUMERIC,
                       "no round had a usable update; the warnings say why");
    RF_TRY(rf_store_commit(f->run.store, f->w->model, metrics, err));
    f->run.rounds_done = metrics->round;
    f->latest = *metrics;
    if (!o->quiet)
        progress_show(&f->progress, metrics);
    return RF_OK;
}

static void warn(void *context, const char *message)
{
    console_warn("%s", message);
}

static size_t shard_values(const rf_model *model, rf_keep keep)
{
    size_t values = 0;
    for (const rf_tensor *t = model->tensors; t < model->tensors + model->count;
         t++) {
        bool sharded = t->role == RF_ROLE_FACTOR && keep < RF_KEEP_ALL;
        values += rf_tensor_values(
            t, sharded ? rf_keep_terms(keep, rf_tensor_side(t)) : 0);
    }
    return values;
}

static void introduce(const federation *f)
{
    const workbench *w = f->w;
    const options *o = &w->options;
    if (!w->test && o->validation == 0)
        console_warn("no test set was found, so the model is not scored; give "
                     "--test or --validation");
    if (o->quiet)
        return;
    console_note("%zu examples of %s in %zu classes, over %zu clients, %zu in "
                 "each round",
                 rf_partition_training(f->run.partition).count,
                 rf_extent_describe(w->train->extent).text,
                 w->network.classes.count, o->settings.clients,
                 o->settings.per_round);
    for (size_t i = 0; i < o->fleet.count; i++)
        console_note(
            "a client at keep %g trains %zu parameters; the model has %zu",
            rf_keep_ratio(o->fleet.keeps[i]),
            shard_values(w->model, o->fleet.keeps[i]),
            rf_model_values(w->model));
    if (f->run.resumed)
        console_note("resuming %s after round %" PRIu64, f->run.folder.text,
                     f->run.rounds_done);
    else
        console_note("writing to %s", f->run.folder.text);
}

static rf_status train(federation *f, rf_error *err)
{
    const workbench *w = f->w;
    const rf_settings *settings = &w->options.settings;
    if (f->run.rounds_done == settings->rounds)
        return evaluate(&f->latest, f, err);

    RF_TRY(rf_fleet_enlist(&f->members, &w->options.fleet, settings->clients,
                           err));
    f->locals = rf_malloc(settings->clients, sizeof *f->locals);
    if (!f->locals)
        return rf_fail_nomem(err);
    for (size_t c = 0; c < settings->clients; c++)
        f->locals[c] =
            (rf_local){&w->network, rf_partition_client(f->run.partition, c)};

    f->progress = progress_start(f->run.rounds_done, settings->rounds);
    rf_simulation simulation = {
        .settings = settings,
        .engine = w->engine,
        .rounds_done = f->run.rounds_done,
        .members = f->members,
        .train = rf_train_locally,
        .contexts = f->locals,
        .context_size = sizeof *f->locals,
        .observer = {f, warn, commit},
        .cancel = f->interrupted,
    };
    return rf_simulate(&simulation, err);
}

static rf_status report(const federation *f, double seconds, rf_error *err)
{
    const rf_metrics *m = &f->latest;
    rf_path model;
    RF_TRY(rf_path_join(&model, f->run.folder.text, RF_MODEL_FILE, err));
    if (f->w->options.json)
        return console_json(
            rf_metrics_add_scores(
                json_pack("{so so sI sf}", "out",
                          console_json_text(f->run.folder.text), "model",
                          console_json_text(model.text), "rounds",
                          (json_int_t)f->run.rounds_done, "seconds", seconds),
                m),
            err);
    if (m->test.examples)
        console_row("test accuracy", "%.2f%%", 100 * m->test.accuracy);
    if (m->validation.examples)
        console_row("validation accuracy", "%.2f%%",
                    100 * m->validation.accuracy);
    console_row("rounds", "%" PRIu64, f->run.rounds_done);
    console_row("time", "%.1f s", seconds);
    console_row("model", "%s", model.text);
    return RF_OK;
}

static rf_status simulate(federation *f, rf_error *err)
{
    double started_s = rf_clock_seconds();
    RF_TRY(run_open(&f->run, f->w, err));
    f->interrupted = catch_interruptions();
    introduce(f);
    rf_status st = train(f, err);
    if (st == RF_OK)
        return report(f, rf_clock_seconds() - started_s, err);
    if (st == RF_ENUMERIC) /* resuming would only repeat it */
        return st;
    rf_error cause = *err;
    return rf_fail(err, st,
                   "%s; the run is safe up to round %" PRIu64
                   ", and --resume --out '%s' continues it",
                   cause.message, f->run.rounds_done, f->run.folder.text);
}

rf_status run_simulate(workbench *w, rf_error *err)
{
    federation f = {.w = w};
    rf_status st = simulate(&f, err);
    free(f.members);
    free(f.locals);
    run_clear(&f.run);
    return st;
}
