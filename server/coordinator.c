#include "server/coordinator.h"

#include "core/memory.h"
#include "server/roster.h"

typedef enum {
    GATHERING,
    DECOMPOSING,
    TRAINING,
    FOLDING,
    COMMITTING,
    FINISHED
} state;

struct rf_coordinator {
    rf_settings settings;
    state state;
    rf_roster roster;
    rf_round round;
    size_t awaited;
};

rf_status rf_coordinator_create(rf_coordinator **out,
                                const rf_settings *settings,
                                uint64_t rounds_done, rf_error *err)
{
    size_t seats = settings->per_round;
    if (seats < 1 || seats > settings->clients)
        return rf_fail(err, RF_EINVAL,
                       "cannot pick %zu of %zu clients for each round", seats,
                       settings->clients);
    rf_coordinator *c = rf_calloc(1, sizeof *c);
    if (!c)
        return rf_fail_nomem(err);
    c->settings = *settings;
    rf_round *r = &c->round;
    *r = (rf_round){
        .number = rounds_done,
        .members = rf_calloc(seats, sizeof *r->members),
        .clients = rf_calloc(seats, sizeof *r->clients),
        .outcomes = rf_calloc(seats, sizeof *r->outcomes),
        .examples = rf_calloc(seats, sizeof *r->examples),
        .losses = rf_calloc(seats, sizeof *r->losses),
    };
    if (!r->members || !r->clients || !r->outcomes || !r->examples ||
        !r->losses) {
        rf_coordinator_destroy(c);
        return rf_fail_nomem(err);
    }
    *out = c;
    return RF_OK;
}

void rf_coordinator_destroy(rf_coordinator *coordinator)
{
    if (!coordinator)
        return;
    rf_roster_clear(&coordinator->roster);
    free(coordinator->round.members);
    free(coordinator->round.clients);
    free(coordinator->round.outcomes);
    free(coordinator->round.examples);
    free(coordinator->round.losses);
    free(coordinator);
}

const rf_round *rf_coordinator_round(const rf_coordinator *coordinator)
{
    return &coordinator->round;
}

static void settle(rf_round *r, size_t seat, rf_outcome outcome,
                   rf_report report)
{
    r->outcomes[seat] = outcome;
    r->examples[seat] = (double)report.examples;
    r->losses[seat] = report.loss;
}

static rf_action open_round(rf_coordinator *c)
{
    rf_round *r = &c->round;
    if (r->number >= c->settings.rounds) {
        c->state = FINISHED;
        return RF_ACTION_FINISH;
    }
    r->number++;
    r->count = c->awaited = c->settings.per_round;
    r->deadline_ms = UINT64_MAX;
    rf_roster_pick(r->members, r->clients, &c->roster, r->count,
                   rf_random_stream(c->settings.seed, "select", r->number, ""));
    for (size_t seat = 0; seat < r->count; seat++)
        settle(r, seat, RF_AWAITED, (rf_report){0});
    c->state = DECOMPOSING;
    return RF_ACTION_DECOMPOSE;
}

static rf_action start_training(rf_coordinator *c, uint64_t now_ms)
{
    uint64_t allowed_ms = c->settings.deadline_ms;
    if (allowed_ms > 0 && allowed_ms < UINT64_MAX - now_ms)
        c->round.deadline_ms = now_ms + allowed_ms;
    c->state = TRAINING;
    return RF_ACTION_DISPATCH;
}

static void take_answer(rf_coordinator *c, const rf_event *event)
{
    rf_round *r = &c->round;
    if (c->state != TRAINING || event->round != r->number ||
        event->now_ms >= r->deadline_ms ||
        r->outcomes[event->seat] != RF_AWAITED)
        return;
    c->awaited--;
    if (event->kind == RF_EVENT_DECLINE)
        settle(r, event->seat, RF_DECLINED, (rf_report){0});
    else if (event->report.examples == 0)
        settle(r, event->seat, RF_EMPTY, (rf_report){0});
    else
        settle(r, event->seat, RF_ACCEPTED, event->report);
}

/* Any event may be the one that finds the wait over. */
static rf_action stop_waiting(rf_coordinator *c, uint64_t now_ms)
{
    rf_round *r = &c->round;
    if (c->state == GATHERING && c->roster.count >= c->settings.clients)
        return open_round(c);
    if (c->state != TRAINING || (c->awaited > 0 && now_ms < r->deadline_ms))
        return RF_ACTION_NONE;
    for (size_t seat = 0; seat < r->count; seat++)
        if (r->outcomes[seat] == RF_AWAITED)
            settle(r, seat, RF_SILENT, (rf_report){0});
    c->state = FOLDING;
    return RF_ACTION_FOLD;
}

static rf_action start_commit(rf_coordinator *c,
                              const rf_tensor *const *unsound)
{
    for (size_t seat = 0; seat < c->round.count; seat++)
        if (unsound[seat])
            settle(&c->round, seat, RF_UNSOUND, (rf_report){0});
    c->state = COMMITTING;
    return RF_ACTION_COMMIT;
}

static rf_status expect(const rf_coordinator *c, state wanted, rf_error *err)
{
    if (c->state != wanted)
        return rf_fail(err, RF_EINVAL,
                       "an action was completed that is not under way");
    return RF_OK;
}

rf_status rf_coordinator_step(rf_action *out, rf_coordinator *coordinator,
                              const rf_event *event, rf_error *err)
{
    rf_coordinator *c = coordinator;
    switch (event->kind) {
    case RF_EVENT_DECOMPOSED:
        RF_TRY(expect(c, DECOMPOSING, err));
        *out = start_training(c, event->now_ms);
        return RF_OK;
    case RF_EVENT_FOLDED:
        RF_TRY(expect(c, FOLDING, err));
        *out = start_commit(c, event->unsound);
        return RF_OK;
    case RF_EVENT_COMMITTED:
        RF_TRY(expect(c, COMMITTING, err));
        *out = open_round(c);
        return RF_OK;
    case RF_EVENT_JOIN:
        RF_TRY(rf_roster_enrol(&c->roster, event->member, event->client, err));
        break;
    case RF_EVENT_UPDATE:
    case RF_EVENT_DECLINE:
        if (event->seat >= c->settings.per_round)
            return rf_fail(err, RF_EINVAL, "a round has no seat %zu",
                           event->seat);
        take_answer(c, event);
        break;
    case RF_EVENT_TICK:
        break;
    }
    *out = stop_waiting(c, event->now_ms);
    return RF_OK;
}
