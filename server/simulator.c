#include "server/simulator.h"

#include <inttypes.h>

#include "core/clock.h"
#include "core/memory.h"
#include "server/journal.h"
#include "server/review.h"
#include "server/store.h"

typedef struct {
    const rf_simulation *simulation;
    rf_coordinator *coordinator;
    const rf_round *round;
    rf_action next;

    rf_plan *plan;
    rf_rehearsal rehearsal;

    uint64_t now_ms;
    double opened_s;
    size_t barren_rounds;

    /* By seat. */
    void **contexts;
    rf_reply *answers;
    rf_conduct *conducts;
    rf_verdict *verdicts;
} simulator;

static rf_status tell(simulator *s, rf_event event, rf_error *err)
{
    rf_action action;
    event.now_ms = s->now_ms;
    RF_TRY(rf_coordinator_step(&action, s->coordinator, &event, err));
    if (action != RF_ACTION_NONE)
        s->next = action;
    return RF_OK;
}

static rf_status enrol(simulator *s, size_t client, rf_error *err)
{
    return tell(s,
                (rf_event){.kind = RF_EVENT_JOIN,
                           .member = s->simulation->members[client],
                           .client = client},
                err);
}

static void release_round(simulator *s)
{
    for (size_t seat = 0; s->plan && seat < s->plan->client_count; seat++) {
        free(s->answers[seat].why);
        s->answers[seat] = (rf_reply){0};
    }

    rf_plan_destroy(s->plan);
    s->plan = NULL;
    rf_rehearsal_clear(&s->rehearsal);
}

static rf_status decompose(simulator *s, rf_error *err)
{
    const rf_simulation *sim = s->simulation;
    const atomic_bool *cancel = sim->engine->post.cancel;
    if (cancel && *cancel)
        return rf_fail(err, RF_ECANCELLED, "interrupted");
    const rf_round *round = s->round;
    for (size_t seat = 0; seat < round->count; seat++) {
        s->contexts[seat] =
            (char *)sim->contexts + round->clients[seat] * sim->context_size;
        s->conducts[seat] = rf_conduct_of(
            &sim->settings->mischief, round->clients[seat], sim->settings->seed,
            round->number, round->members[seat].name);
    }
    if (sim->aligns && rf_settings_scores(sim->settings, round->number))
        RF_TRY(rf_rehearse(&s->rehearsal, sim->engine,
                           rf_coordinator_settings(s->coordinator),
                           &(rf_cohort){round->number, round->members,
                                        round->count, sim->train, s->contexts},
                           err));
    s->opened_s = rf_clock_seconds();
    RF_TRY(rf_engine_draw(&s->plan, sim->engine,
                          rf_coordinator_settings(s->coordinator),
                          round->number, round->members, round->count, err));

    return tell(s, (rf_event){.kind = RF_EVENT_DECOMPOSED}, err);
}

/* Simulated time moves only to close a round. Whoever has not been heard by
 * then is back for the next. */
static rf_status dispatch(simulator *s, rf_error *err)
{
    const rf_round *round = s->round;
    const rf_simulation *sim = s->simulation;
    RF_TRY(rf_engine_train(s->answers, sim->engine, sim->train, s->contexts,
                           s->conducts, err));
    for (size_t seat = 0; seat < round->count; seat++) {
        const rf_reply *a = &s->answers[seat];
        rf_event answer = {.kind = a->status == RF_OK ? RF_EVENT_UPDATE
                                                      : RF_EVENT_DECLINE,
                           .round = round->number,
                           .seat = seat,
                           .report = a->report,
                           .why = a->why};
        if (s->conducts[seat] != RF_UNHEARD)
            RF_TRY(tell(s, answer, err));
    }
    s->now_ms = round->deadline_ms;
    RF_TRY(tell(s, (rf_event){.kind = RF_EVENT_TICK}, err));
    for (size_t seat = 0; seat < round->count; seat++)
        if (s->conducts[seat] == RF_UNHEARD)
            RF_TRY(enrol(s, round->clients[seat], err));
    return RF_OK;
}

static rf_status fold(simulator *s, rf_error *err)
{
    RF_TRY(rf_engine_aggregate(s->verdicts, s->simulation->engine,
                               s->round->examples, err));
    return tell(s, (rf_event){.kind = RF_EVENT_FOLDED, .verdicts = s->verdicts},
                err);
}

/* Those that the user has asked to stay silent are no news. */
static rf_status account_for_members(simulator *s, const rf_metrics *metrics,
                                     rf_error *err)
{
    const rf_observer *observer = &s->simulation->observer;
    const rf_round *round = s->round;
    rf_observer_review(observer, round, 1U << RF_SILENT);
    size_t heard = 0;
    while (heard < round->count && round->outcomes[heard] == RF_SILENT)
        heard++;
    if (heard == round->count)
        return RF_OK;

    s->barren_rounds = metrics->clients ? 0 : s->barren_rounds + 1;
    if (s->barren_rounds == RF_MAX_BARREN_ROUNDS)
        return rf_fail(err, RF_ENUMERIC,
                       "no usable update came in %d rounds; round %" PRIu64
                       " leaves out %s: %s",
                       RF_MAX_BARREN_ROUNDS, round->number,
                       round->members[heard].name,
                       rf_refusal_of(round, heard).detail.message);
    if (s->barren_rounds && !rf_settings_private(s->simulation->settings))
        rf_observer_log(observer, RF_LOG_WARNING,
                        "round %" PRIu64
                        " has no usable update, so the model is unchanged",
                        metrics->round);
    return RF_OK;
}

static rf_status heed_patience(simulator *s, rf_error *err)
{
    const rf_archive *archive = s->simulation->archive;
    return archive && rf_archive_is_final(archive)
               ? tell(s, (rf_event){.kind = RF_EVENT_STOP}, err)
               : RF_OK;
}

static rf_status commit(simulator *s, rf_error *err)
{
    const rf_simulation *sim = s->simulation;
    rf_metrics metrics =
        rf_metrics_of(s->round, s->plan, sim->engine->model, RF_WIRE_FLOAT32);
    RF_TRY(account_for_members(s, &metrics, err));
    metrics.seconds = rf_clock_seconds() - s->opened_s;
    if (s->rehearsal.dense) {
        metrics.probes |= RF_PROBE_ALIGNMENT;
        RF_TRY(rf_rehearsal_compare(&metrics.alignment, &s->rehearsal,
                                    sim->engine, err));
    }
    release_round(s);
    metrics.review = rf_review_of(s->round, &sim->engine->guard, sim->settings);
    rf_status st = metrics.review ? sim->observer.commit(sim->observer.context,
                                                         &metrics, err)
                                  : rf_fail_nomem(err);
    json_decref(metrics.review);
    json_decref(metrics.scores);
    RF_TRY(st);
    RF_TRY(heed_patience(s, err));
    return tell(s, (rf_event){.kind = RF_EVENT_COMMITTED}, err);
}

static rf_status recall(const json_t *record, void *context, rf_error *err)
{
    const simulator *s = context;
    rf_review_recall(s->coordinator, &s->simulation->engine->guard, record);
    return RF_OK;
}

static rf_status run(simulator *s, rf_error *err)
{
    static rf_status (*const perform[])(simulator *, rf_error *) = {
        [RF_ACTION_DECOMPOSE] = decompose,
        [RF_ACTION_DISPATCH] = dispatch,
        [RF_ACTION_FOLD] = fold,
        [RF_ACTION_COMMIT] = commit,
    };
    const rf_simulation *sim = s->simulation;
    rf_settings settings = *sim->settings;
    if (settings.quorum || settings.interval_ms || settings.over_select > 1)
        return rf_fail(
            err, RF_EINVAL,
            "a simulation has no quorum, interval or over-selection");
    settings.deadline_ms = 1;
    RF_TRY(rf_coordinator_create(&s->coordinator, &settings, sim->rounds_done,
                                 err));
    s->round = rf_coordinator_round(s->coordinator);
    for (size_t c = 0; c < sim->settings->clients; c++)
        RF_TRY(enrol(s, c, err));
    if (sim->folder)
        RF_TRY(rf_journal_read(sim->folder, RF_METRICS_FILE, recall, s, err));
    RF_TRY(heed_patience(s, err));
    RF_TRY(tell(s, (rf_event){.kind = RF_EVENT_TICK}, err));
    if (rf_coordinator_standing(s->coordinator)->present <
        sim->settings->clients)
        return rf_fail(err, RF_EINVAL, "two clients have the same name");
    while (s->next != RF_ACTION_FINISH)
        RF_TRY(perform[s->next](s, err));
    return RF_OK;
}

rf_status rf_simulate(const rf_simulation *simulation, rf_error *err)
{
    const rf_settings *settings = simulation->settings;
    size_t seats =
        rf_settings_private(settings) ? settings->clients : settings->per_round;
    simulator s = {
        .simulation = simulation,
        .contexts = rf_calloc(seats, sizeof(void *)),
        .answers = rf_calloc(seats, sizeof *s.answers),
        .conducts = rf_calloc(seats, sizeof *s.conducts),
        .verdicts = rf_calloc(seats, sizeof *s.verdicts),
    };
    rf_status st = s.contexts && s.answers && s.conducts && s.verdicts
                       ? run(&s, err)
                       : rf_fail_nomem(err);
    release_round(&s);
    rf_coordinator_destroy(s.coordinator);
    free(s.contexts);
    free(s.answers);
    free(s.conducts);
    free(s.verdicts);
    return st;
}
