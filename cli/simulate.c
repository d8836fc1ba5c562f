#include "cli/commands.h"
#include "cli/training.h"
#include "core/memory.h"
#include "server/holdout.h"
#include "server/simulator.h"

typedef struct {
    size_t first, count; /* the clients that are not absent */
    rf_member *members;
    rf_local *locals; /* for the built-in trainer, */
    size_t *numbers;  /* or for a host's */
    bool learnt;      /* from any update, since this process began */
} population;

/* A client that declines, as one without held-out examples does, has no score.
 */
static rf_status score_client(rf_report *out, const training *t,
                              const rf_task *task, size_t client, rf_error *err)
{
    const population *p = t->context;
    if (!run_has_own_trainer(&t->run))
        return rf_evaluate_locally(out, task, &p->locals[client], err);
    rf_task own = *task;
    own.info.client = p->members[client].name;
    own.info.round = t->run.rounds_done + 1;
    rf_status st = t->run.host->evaluate(out, &own, &p->numbers[client], err);
    if (st != RF_EDECLINED)
        return st;
    console_warn("%s has no score: %s", own.info.client, err->message);
    return RF_OK;
}

/* The pool gets what a device would send, and no more. */
static rf_status pool_client(rf_holdout *holdout, const training *t,
                             rf_task task, size_t client, rf_error *err)
{
    const rf_member *member =
        &((const population *)t->context)->members[client];
    rf_report report = {0};
    rf_score_details details = {0};
    rf_score_sums sums = {0};
    task.details = &details;
    rf_status st = score_client(&report, t, &task, client, err);
    if (st == RF_OK)
        st = rf_score_sums_of(&sums, &details, report.examples, err);
    if (st == RF_OK)
        st = rf_holdout_add(holdout, member->name, member->keep, report, &sums,
                            err);
    rf_score_sums_clear(&sums);
    rf_predictions_clear(&details.predictions);
    return st;
}

/* Each client of one class scores that class's Top-n model. */
static rf_status score_class(rf_holdout *holdout, const training *t,
                             rf_keep keep, rf_error *err)
{
    const population *p = t->context;
    const rf_settings *settings = &t->w->options.settings;
    rf_task task = rf_task_make("", settings->seed, 0, settings->recipe,
                                settings->holdout);
    task.cancel = t->interrupted;
    RF_TRY(rf_engine_truncate(&task.shard, t->w->engine,
                              rf_settings_deployed(settings, keep), err));
    rf_status st = RF_OK;
    for (size_t c = 0; st == RF_OK && c < p->count; c++)
        if (p->members[c].keep == keep)
            st = pool_client(holdout, t, task, c, err);
    rf_model_destroy(task.shard);
    return st;
}

static rf_status score_holdout(rf_metrics *metrics, const training *t,
                               rf_error *err)
{
    const rf_fleet *fleet = &t->w->options.fleet;
    rf_holdout *holdout;
    RF_TRY(rf_holdout_create(&holdout, err));
    rf_status st = RF_OK;
    for (size_t i = 0; st == RF_OK && i < fleet->count; i++)
        st = score_class(holdout, t, fleet->keeps[i], err);
    rf_report all = rf_holdout_report(holdout);
    if (st == RF_OK && all.examples) {
        metrics->holdout =
            (rf_evaluation){all.loss, all.accuracy, (size_t)all.examples};
        st = rf_metrics_put(metrics, "holdout_", rf_holdout_json(holdout), err);
    }
    rf_holdout_destroy(holdout);
    return st;
}

/* One set of examples, as each capacity class's cut scores it. */
typedef struct {
    const char *prefix;
    rf_examples examples;
    rf_evaluation *weakest;
    json_t *by_keep;
} cut_scores;

static rf_status score_cut_on(cut_scores *set, rf_metrics *metrics,
                              const training *t, const rf_model *cut,
                              rf_keep keep, rf_error *err)
{
    const workbench *w = t->w;
    rf_evaluation score;
    rf_predictions p = {0};
    rf_status st =
        rf_score_all(&score,
                     (rf_scoring){&w->network, cut, set->examples, w->pool,
                                  t->interrupted, .predictions = &p},
                     err);
    if (st == RF_OK) {
        json_t *own = rf_scores_add_report(
            json_pack("{sf}", "keep", rf_keep_ratio(keep)),
            (rf_report){score.examples, score.loss, score.accuracy});
        set->by_keep = rf_json_append(
            set->by_keep,
            rf_scores_add_predictions(own, &p, RF_KEEP_MATRIX_CLASSES));
    }
    if (st == RF_OK && keep == rf_fleet_least(&w->options.fleet)) {
        *set->weakest = score;
        st = rf_metrics_put_predictions(metrics, set->prefix, &p,
                                        &set->examples, err);
    }
    rf_predictions_clear(&p);
    return st;
}

static rf_status score_cuts(rf_metrics *metrics, const training *t,
                            rf_error *err)
{
    const workbench *w = t->w;
    const rf_fleet *fleet = &w->options.fleet;
    cut_scores sets[] = {
        {"cut_test_",
         {w->test, NULL, w->test ? w->test->count : 0},
         &metrics->cut_test,
         json_array()},
        {"cut_validation_", rf_partition_validation(t->run.partition),
         &metrics->cut_validation, json_array()},
    };
    rf_status st = RF_OK;
    for (size_t k = 0; st == RF_OK && k < fleet->count; k++) {
        rf_keep keep = fleet->keeps[k];
        rf_model *cut = NULL;
        st = rf_engine_truncate(
            &cut, w->engine, rf_settings_deployed(&w->options.settings, keep),
            err);
        for (size_t i = 0; st == RF_OK && i < RF_COUNT(sets); i++)
            if (sets[i].examples.count)
                st = score_cut_on(&sets[i], metrics, t, cut, keep, err);
        rf_model_destroy(cut);
    }
    for (size_t i = 0; i < RF_COUNT(sets); i++) {
        if (st == RF_OK && sets[i].examples.count)
            st = rf_metrics_put(metrics, sets[i].prefix,
                                json_pack("{sO}", "by_keep", sets[i].by_keep),
                                err);
        json_decref(sets[i].by_keep);
    }
    return st;
}

/* The spectrum is the weakest class's. */
static rf_status probe(rf_metrics *metrics, const training *t, rf_error *err)
{
    const options *o = &t->w->options;
    const population *p = t->context;
    rf_keep keep = rf_fleet_least(&o->fleet);
    if (o->probes & RF_PROBE_CUT)
        RF_TRY(score_cuts(metrics, t, err));
    if (!(o->probes & RF_PROBE_SPECTRUM))
        return RF_OK;
    size_t weakest = 0;
    for (size_t c = 0; c < p->count; c++)
        weakest += p->members[c].keep == keep;
    metrics->probes |= RF_PROBE_SPECTRUM;
    return rf_probe_spectrum(
        &metrics->spectrum, t->w->engine, &o->settings, keep,
        rf_ceil_div(weakest * o->settings.per_round, rf_max(p->count, 1)), err);
}

/* Whether a round without an update may be mere chance. */
static bool may_be_empty(const rf_settings *settings)
{
    return rf_settings_private(settings) || settings->mischief.dropouts > 0 ||
           settings->mischief.stragglers > 0;
}

static rf_status check_learnt(const training *t, rf_error *err)
{
    const population *p = t->context;
    if (!p->learnt && !may_be_empty(&t->w->options.settings))
        return rf_fail(err, RF_ENUMERIC,
                       "no round had a usable update; the warnings say why");
    return RF_OK;
}

static rf_status commit(void *context, rf_metrics *metrics, rf_error *err)
{
    training *t = context;
    population *p = t->context;
    const rf_settings *settings = &t->w->options.settings;
    p->learnt |= metrics->clients > 0;
    if (metrics->round == settings->rounds)
        RF_TRY(check_learnt(t, err));
    if (settings->holdout > 0 && rf_settings_scores(settings, metrics->round))
        RF_TRY(score_holdout(metrics, t, err));
    if (rf_settings_scores(settings, metrics->round))
        RF_TRY(probe(metrics, t, err));
    return training_commit(t, metrics, err);
}

static rf_status hire_trainer(rf_simulation *s, const training *t,
                              population *p, rf_error *err)
{
    size_t clients = p->count;
    if (run_has_own_trainer(&t->run)) {
        s->train = t->run.host->train;
        s->context_size = sizeof *p->numbers;
        s->contexts = p->numbers = rf_malloc(clients, sizeof *p->numbers);
        for (size_t c = 0; p->numbers && c < clients; c++)
            p->numbers[c] = p->first + c;
    } else {
        s->train = rf_train_locally;
        s->context_size = sizeof *p->locals;
        s->contexts = p->locals = rf_malloc(clients, sizeof *p->locals);
        for (size_t c = 0; p->locals && c < clients; c++)
            p->locals[c] =
                (rf_local){&t->w->network,
                           rf_partition_client(t->run.partition, p->first + c)};
    }
    return s->contexts ? RF_OK : rf_fail_nomem(err);
}

static rf_status simulate(training *t, population *p, rf_error *err)
{
    const workbench *w = t->w;
    rf_settings settings = w->options.settings;
    p->first = run_absentees(&w->options);
    p->count = settings.clients -= p->first;
    RF_TRY(rf_fleet_enlist_from(&p->members, &w->options.fleet, p->first,
                                p->count, err));
    for (size_t c = 0; t->run.owners.count && c < p->count; c++)
        p->members[c].name = t->run.owners.items[p->first + c];
    w->engine->post.spill_folder = t->run.folder.text;
    rf_simulation simulation = {
        .settings = &settings,
        .engine = w->engine,
        .rounds_done = t->run.rounds_done,
        .folder = t->run.folder.text,
        .archive = &t->archive,
        .members = p->members,
        .aligns = w->options.probes & RF_PROBE_ALIGNMENT,
        .observer = {t, training_log, commit},
    };
    RF_TRY(hire_trainer(&simulation, t, p, err));
    RF_TRY(rf_simulate(&simulation, err));
    /* A model that never changes exhausts any patience. */
    return simulation.rounds_done == 0 ? check_learnt(t, err) : RF_OK;
}

static rf_status drive(training *t, rf_error *err)
{
    population p = {0};
    t->context = &p;
    rf_status st = simulate(t, &p, err);
    t->context = NULL;
    free(p.members);
    free(p.locals);
    free(p.numbers);
    return st;
}

rf_status simulate_for(host *h, workbench *w, rf_error *err)
{
    return training_conduct_for(h, w, drive, err);
}

rf_status run_simulate(workbench *w, rf_error *err)
{
    return training_conduct(w, drive, err);
}

const command simulate_command = {
    "simulate",
    SIMULATE,
    run_simulate,
    "[RUN.yaml]",
    "train a federation of simulated clients on this machine",
    "Each round decomposes the model, gives every chosen client a shard, "
    "trains the shards side by side, and folds them back. The run's folder "
    "gets model.safetensors, best.safetensors, metrics.jsonl and run.yaml. "
    "Ctrl-C stops safely.",
    {"--data " FASHION_MNIST " --out runs/a",
     "--data photos --model resnet18 --keep 0.1:60,0.4:40 --out runs/b",
     "--resume --out runs/a --rounds 500"},
};
