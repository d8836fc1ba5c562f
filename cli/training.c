#include "cli/training.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cli/best.h"
#include "cli/score_table.h"
#include "core/clock.h"
#include "core/memory.h"
#include "server/journal.h"
#include "server/moments.h"
#include "server/pages/report.h"

static bool host_evaluates(const training *t)
{
    return t->run.host && t->run.host->evaluate;
}

static rf_status ask_host_to_score(rf_metrics *metrics,
                                   rf_score_details *details, const training *t,
                                   rf_error *err)
{
    const rf_settings *s = &t->w->options.settings;
    rf_task task = rf_task_make("", s->seed, metrics->round,
                                rf_settings_recipe(s, metrics->round), 0);
    task.cancel = t->interrupted;
    task.details = details;
    RF_TRY(rf_engine_truncate(&task.shard, t->w->engine, RF_KEEP_ALL, err));
    rf_report score = {0};
    rf_status st = t->run.host->evaluate(&score, &task, NULL, err);
    rf_model_destroy(task.shard);
    if (st == RF_EDECLINED) {
        console_warn("round %" PRIu64 " has no score: %s", metrics->round,
                     err->message);
        return RF_OK;
    }
    RF_TRY(st);
    if (score.accuracy < 0 || score.accuracy > 1) /* NaN means none */
        return rf_fail(err, RF_EINVAL,
                       "the evaluation's accuracy is %g, not from 0 to 1",
                       score.accuracy);
    metrics->test =
        (rf_evaluation){score.loss, score.accuracy, (size_t)score.examples};
    if (score.examples == 0)
        return RF_OK;
    json_t *scores = rf_scores_add_named(
        rf_scores_add_report(json_object(), score), &details->named);
    scores = rf_scores_add_predictions(scores, &details->predictions,
                                       RF_MAX_MATRIX_CLASSES);
    return rf_metrics_put(metrics, "test_", scores, err);
}

static rf_status score_on(rf_evaluation *out, rf_metrics *metrics,
                          const char *prefix, const training *t,
                          const rf_examples *examples, rf_error *err)
{
    const workbench *w = t->w;
    rf_predictions p = {0};
    rf_status st =
        rf_engine_evaluate(out, &p, w->engine, &w->network, examples, err);
    if (st == RF_OK)
        st = rf_metrics_put_predictions(metrics, prefix, &p, examples, err);
    rf_predictions_clear(&p);
    return st;
}

/* For the rows and columns of the confusion matrices. */
static rf_status name_classes(rf_metrics *metrics, const rf_strings *classes,
                              rf_error *err)
{
    if (classes->count == 0 || classes->count > RF_MAX_MATRIX_CLASSES)
        return RF_OK;
    return rf_metrics_put(
        metrics, "", json_pack("{so}", "classes", rf_json_of_strings(classes)),
        err);
}

static rf_status evaluate(rf_metrics *metrics, const training *t, rf_error *err)
{
    const workbench *w = t->w;
    rf_examples validation = t->run.partition
                                 ? rf_partition_validation(t->run.partition)
                                 : (rf_examples){0};
    if (validation.count || w->test || w->options.settings.holdout > 0)
        RF_TRY(name_classes(metrics, &w->network.classes, err));
    if (validation.count)
        RF_TRY(score_on(&metrics->validation, metrics, "validation_", t,
                        &validation, err));
    if (host_evaluates(t)) {
        rf_score_details details = {0};
        rf_status st = ask_host_to_score(metrics, &details, t, err);
        rf_predictions_clear(&details.predictions);
        return st;
    }
    if (!w->test)
        return RF_OK;
    return score_on(&metrics->test, metrics, "test_", t,
                    &(rf_examples){w->test, NULL, w->test->count}, err);
}

static rf_status store_round(training *t, const rf_metrics *metrics,
                             const json_t *record, rf_error *err)
{
    const char *folder = t->run.folder.text;
    RF_TRY(best_check_score(&t->archive, record, err));
    RF_TRY(rf_moments_save(t->w->moments, folder, metrics->round, err));
    RF_TRY(rf_store_commit(t->run.store, t->w->model, metrics, err));
    rf_moments_prune(t->w->moments, folder, metrics->round);
    t->run.rounds_done = metrics->round;
    return rf_archive_add(&t->archive, record, err);
}

rf_status training_commit(void *context, rf_metrics *metrics, rf_error *err)
{
    training *t = context;
    const options *o = &t->w->options;
    if (rf_settings_private(&o->settings)) {
        RF_TRY(rf_ledger_charge(&t->run.ledger, t->run.folder.text,
                                metrics->round, err));
        metrics->epsilon = rf_ledger_epsilon(&t->run.ledger);
    }
    if (rf_settings_scores(&o->settings, metrics->round))
        RF_TRY(evaluate(metrics, t, err));
    RF_TRY(workbench_collect_faults(&metrics->faults, t->w, err));
    json_t *record = rf_metrics_json(metrics);
    rf_status st =
        record ? store_round(t, metrics, record, err) : rf_fail_nomem(err);
    json_decref(record);
    RF_TRY(st);
    json_decref(t->latest.scores);
    t->latest = *metrics;
    json_incref(t->latest.scores);
    t->latest.review = NULL;
    views_update(&t->views, metrics, o->stay && training_is_over(t));
    if (!o->quiet)
        progress_show(&t->progress, metrics);
    return RF_OK;
}

void training_log(rf_log_level level, const char *line, void *context)
{
    const training *t = context;
    if (level == RF_LOG_WARNING)
        console_warn("%s", line);
    else if (!t->w->options.quiet)
        console_note("%s", line);
}

static size_t trained_values(const rf_model *model, rf_keep keep)
{
    size_t values = 0;
    for (const rf_tensor *t = model->tensors; t < model->tensors + model->count;
         t++) {
        bool sharded = t->role == RF_ROLE_FACTOR && keep < RF_KEEP_ALL;
        if (rf_tensor_trains(t))
            values += rf_tensor_values(
                t, sharded ? rf_keep_terms(keep, rf_tensor_side(t)) : 0);
    }
    return values;
}

/* The ways to get a score that this run would accept. */
static const char *scoring_advice(const training *t)
{
    if (t->w->network.graph.count == 0)
        return t->run.has_model
                   ? "a new run with --holdout has the devices score it"
                   : "--holdout has the devices score it";
    if (t->run.has_model) /* the others cannot change on a resume */
        return "give --test";
    return t->w->options.data ? "give --test, --validation or --holdout"
                              : "give --test or --holdout";
}

static void introduce(const training *t)
{
    const workbench *w = t->w;
    const options *o = &w->options;
    bool native = !run_has_own_trainer(&t->run);
    if (native && !host_evaluates(t) && !w->test && o->validation == 0 &&
        o->settings.holdout == 0)
        console_warn("there is no test set, so the model is not scored; %s",
                     scoring_advice(t));
    if (o->quiet)
        return;
    if (o->command != SERVE && native)
        console_note("%zu examples of %s in %zu classes, over %zu clients, %zu "
                     "in each round",
                     rf_partition_training(t->run.partition).count,
                     rf_extent_describe(w->train->extent).text,
                     w->network.classes.count, o->settings.clients,
                     o->settings.per_round);
    for (size_t i = 0; i < o->fleet.count; i++)
        console_note(
            "a client at keep %g trains %s%zu parameters; the model has %zu",
            rf_keep_ratio(o->fleet.keeps[i]),
            o->settings.budget == RF_BUDGET_SPECTRAL &&
                    o->fleet.keeps[i] < RF_KEEP_ALL
                ? "up to "
                : "",
            trained_values(w->model, o->fleet.keeps[i]),
            rf_model_values(w->model));
    const rf_privacy *privacy = &o->settings.privacy;
    if (rf_settings_private(&o->settings))
        console_note("each client has differential privacy with epsilon %g and "
                     "delta %g: it is "
                     "picked with the chance %.3g, and clipped to %g, with a "
                     "noise multiplier of %g",
                     privacy->epsilon, privacy->delta,
                     rf_settings_rate(&o->settings), privacy->clip,
                     privacy->noise);
    if (options_origin(o, "holdout") == BY_DEFAULT && o->settings.holdout > 0)
        console_note(
            "each client holds out %g%% of its examples, to choose the "
            "best model on",
            100 * o->settings.holdout);
    if (rf_crew_describe(w->crew)[0])
        console_note("computing with %s", rf_crew_describe(w->crew));
    if (t->run.resumed)
        console_note("resuming %s after round %" PRIu64, t->run.folder.text,
                     t->run.rounds_done);
    else
        console_note("writing to %s", t->run.folder.text);
}

/* Each set's rows, or else its tables. */
static void show_scores(const json_t *all, bool tables)
{
    static const char *const sets[][3] = {
        {"test_", "test ", "test loss"},
        {"validation_", "validation ", "validation loss"},
        {"holdout_", "holdout ", "holdout loss"},
    };
    for (size_t i = 0; i < RF_COUNT(sets); i++) {
        json_t *scores = rf_scores_behind(all, sets[i][0]);
        bool scored = json_object_get(scores, "loss");
        if (scored && tables)
            score_tables_show(sets[i][1], scores,
                              json_object_get(all, "classes"));
        else if (scored && !json_object_get(scores, "accuracy"))
            console_row(sets[i][2], "%.4f", rf_score_at(scores, "loss"));
        if (scored && !tables)
            score_rows_show(sets[i][1], scores);
        json_decref(scores);
    }
}

/* A served run's devices score a round after it is committed. */
static rf_status take_pooled(const json_t *record, void *context, rf_error *err)
{
    training *t = context;
    if ((uint64_t)rf_json_integer_at(record, "round") != t->run.rounds_done)
        return RF_OK;
    return rf_metrics_put(&t->latest, "holdout_",
                          rf_scores_behind(record, "holdout_"), err);
}

static rf_status report(training *t, double started_s, rf_error *err)
{
    const rf_metrics *m = &t->latest;
    if (m->round == 0 && !*t->interrupted) /* the run was over already */
        RF_TRY(evaluate(&t->latest, t, err));
    RF_TRY(rf_journal_read(t->run.folder.text, RF_HOLDOUT_FILE, take_pooled, t,
                           err));
    double seconds = rf_clock_seconds() - started_s;
    rf_path model, page;
    RF_TRY(rf_path_join(&model, t->run.folder.text, RF_MODEL_FILE, err));
    double epsilon = rf_ledger_epsilon(&t->run.ledger);
    if (t->w->options.json) {
        json_t *result = json_pack(
            "{so so sI sf}", "out", rf_json_of_text(t->run.folder.text),
            "model", rf_json_of_text(model.text), "rounds",
            (json_int_t)t->run.rounds_done, "seconds", seconds);
        if (epsilon > 0)
            result = rf_json_set(result, "epsilon", json_real(epsilon));
        result = rf_metrics_add_scores(result, m);
        rf_status st = best_add_to_summary(&result, &t->archive, err);
        if (st == RF_OK)
            return console_json(result, err);
        json_decref(result);
        return st;
    }
    RF_TRY(rf_path_join(&page, t->run.folder.text, RF_REPORT_FILE, err));
    json_t *scores = rf_metrics_add_scores(json_object(), m);
    if (!scores)
        return rf_fail_nomem(err);
    show_scores(scores, false);
    if (epsilon > 0)
        console_row("epsilon", "%.4g at delta %g", epsilon,
                    t->w->options.settings.privacy.delta);
    console_row("rounds", "%" PRIu64, t->run.rounds_done);
    console_row("time", "%.1f s", seconds);
    console_row("model", "%s", model.text);
    rf_status st = best_show(&t->archive, err);
    if (rf_path_exists(page.text))
        console_row("report", "%s", page.text);
    show_scores(scores, true);
    json_decref(scores);
    return st;
}

/* As one word for a shell. A path that is too long for a message is cut. */
static rf_path shell_quoted(const char *text)
{
    static const char quote[] = "'\\''";
    rf_path word = {"'"};
    char *end = word.text + 1;
    for (; *text && end + sizeof quote < word.text + sizeof word.text; text++)
        end = *text == '\'' ? stpcpy(end, quote) : mempcpy(end, text, 1);
    *end = '\'';
    return word;
}

static rf_status conduct(training *t,
                         rf_status (*drive)(training *t, rf_error *err),
                         rf_error *err)
{
    const options *o = &t->w->options;
    double started_s = rf_clock_seconds();
    RF_TRY(run_open(&t->run, t->w, err));
    t->archive = (rf_archive){t->run.folder.text, &o->settings, &o->criterion,
                              o->recent_models};
    RF_TRY(rf_archive_open(&t->archive, t->run.rounds_done, err));
    t->interrupted =
        t->run.host ? t->run.host->alarm : catch_interruptions(NULL);
    introduce(t);
    t->progress = progress_start(t->run.rounds_done, o->settings.rounds,
                                 o->command != SIMULATE);
    t->views = views_open(t->run.folder.text, t->run.rounds_done);
    rf_status st = drive(t, err);
    views_close(&t->views);
    rf_error flaw;
    if (rf_archive_detach(&t->archive, &flaw) != RF_OK)
        console_warn("%s", flaw.message);
    if (st == RF_OK)
        best_announce(&t->archive, o);
    if (st == RF_OK)
        return t->run.host ? RF_OK : report(t, started_s, err);
    const rf_collectives *ranks = t->w->engine->post.ranks;
    rf_status broken =
        st == RF_ECANCELLED ? ranks->settle(ranks, RF_OK, err) : RF_OK;
    if (broken != RF_OK) /* the alarm was not the user's */
        st = broken;
    if (st == RF_ENUMERIC) /* resuming would only repeat it */
        return st;
    rf_error cause = *err;
    if (t->run.host)
        return rf_fail(err, st, "%s; the run is safe up to round %" PRIu64,
                       cause.message, t->run.rounds_done);
    return rf_fail(err, st,
                   "%s; the run is safe up to round %" PRIu64
                   ", and --resume --out %s continues it",
                   cause.message, t->run.rounds_done,
                   shell_quoted(t->run.folder.text).text);
}

rf_status training_conduct_for(host *h, workbench *w,
                               rf_status (*drive)(training *t, rf_error *err),
                               rf_error *err)
{
    training t = {.w = w, .run.host = h};
    rf_status st = conduct(&t, drive, err);
    run_clear(&t.run);
    json_decref(t.latest.scores);
    return st;
}

rf_status training_conduct(workbench *w,
                           rf_status (*drive)(training *t, rf_error *err),
                           rf_error *err)
{
    return training_conduct_for(NULL, w, drive, err);
}
