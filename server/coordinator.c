#include "server/coordinator.h"

#include <inttypes.h>

#include "core/memory.h"
#include "server/roster.h"

/* The wait before a round is tried again doubles from the one to the other. */
#define FIRST_RETRY_MS 1000
#define LAST_RETRY_DOUBLINGS 8

const char *const rf_phase_names[] = {"gathering", "pausing", "decomposing",
                                      "training",  "folding", "committing",
                                      "finished",  NULL};

struct rf_coordinator {
    rf_settings settings;
    rf_standing standing;
    rf_roster roster;
    rf_round round;
    size_t seats;
    size_t wanted[RF_KEEP_ALL + 1]; /* by class: updates still to come */
    uint64_t opened_ms;
};

static size_t least_members(const rf_settings *settings)
{
    return rf_max(settings->quorum, 1);
}

rf_status rf_coordinator_create(rf_coordinator **out,
                                const rf_settings *settings,
                                uint64_t rounds_done, rf_error *err)
{
    if (settings->per_round < least_members(settings))
        return rf_fail(err, RF_EINVAL,
                       "%zu clients in each round cannot make a quorum of %zu",
                       settings->per_round, least_members(settings));
    rf_coordinator *c = rf_calloc(1, sizeof *c);
    if (!c)
        return rf_fail_nomem(err);
    c->settings = *settings;
    c->standing =
        (rf_standing){.rounds_done = rounds_done,
                      .needed = rf_max(least_members(settings),
                                       rounds_done ? 0 : settings->clients)};
    c->seats = rf_roster_seats(settings->per_round, settings->over_select);
    rf_round *r = &c->round;
    *r = (rf_round){
        .number = rounds_done,
        .members = rf_calloc(c->seats, sizeof *r->members),
        .clients = rf_calloc(c->seats, sizeof *r->clients),
        .spare = rf_calloc(c->seats, sizeof *r->spare),
        .outcomes = rf_calloc(c->seats, sizeof *r->outcomes),
        .examples = rf_calloc(c->seats, sizeof *r->examples),
        .losses = rf_calloc(c->seats, sizeof *r->losses),
    };
    if (!r->members || !r->clients || !r->spare || !r->outcomes ||
        !r->examples || !r->losses) {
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
    free(coordinator->round.spare);
    free(coordinator->round.outcomes);
    free(coordinator->round.examples);
    free(coordinator->round.losses);
    free(coordinator);
}

const rf_standing *rf_coordinator_standing(const rf_coordinator *coordinator)
{
    return &coordinator->standing;
}

const rf_round *rf_coordinator_round(const rf_coordinator *coordinator)
{
    return &coordinator->round;
}

static uint64_t later(uint64_t now_ms, uint64_t wait_ms)
{
    return wait_ms < UINT64_MAX - now_ms ? now_ms + wait_ms : UINT64_MAX;
}

static rf_action enter(rf_coordinator *c, rf_phase phase, rf_action action)
{
    c->standing.phase = phase;
    return action;
}

static void settle(rf_round *r, size_t seat, rf_outcome outcome,
                   rf_report report)
{
    r->awaited -= r->outcomes[seat] == RF_AWAITED;
    r->accepted -= r->outcomes[seat] == RF_ACCEPTED;
    r->accepted += outcome == RF_ACCEPTED;
    r->outcomes[seat] = outcome;
    r->examples[seat] = (double)report.examples;
    r->losses[seat] = report.loss;
}

/* ---- Opening a round ----------------------------------------------------- */

static rf_action seat_members(rf_coordinator *c, uint64_t now_ms)
{
    rf_round *r = &c->round;
    r->awaited = r->count;
    r->accepted = 0;
    r->deadline_ms = UINT64_MAX;
    for (size_t keep = 0; keep <= RF_KEEP_ALL; keep++)
        c->wanted[keep] = 0;
    for (size_t seat = 0; seat < r->count; seat++) {
        r->outcomes[seat] = RF_AWAITED;
        r->examples[seat] = r->losses[seat] = 0;
        c->wanted[r->members[seat].keep] += !r->spare[seat];
    }
    c->opened_ms = now_ms;
    c->standing.needed = least_members(&c->settings);
    return enter(c, RF_DECOMPOSING, RF_ACTION_DECOMPOSE);
}

static rf_action open_round(rf_coordinator *c, uint64_t now_ms)
{
    const rf_settings *s = &c->settings;
    if (c->standing.rounds_done >= s->rounds)
        return enter(c, RF_FINISHED, RF_ACTION_FINISH);
    if (c->roster.present < c->standing.needed)
        return enter(c, RF_GATHERING, RF_ACTION_NONE);
    if (now_ms < c->standing.next_ms)
        return enter(c, RF_PAUSING, RF_ACTION_NONE);

    rf_round *r = &c->round;
    r->attempt = r->number > c->standing.rounds_done ? r->attempt + 1 : 0;
    r->number = c->standing.rounds_done + 1;
    rf_random random = rf_random_stream(
        s->seed, "select", r->number,
        r->attempt ? rf_decimal_of((double)r->attempt).text : "");
    r->count = rf_roster_pick(
        (rf_picks){r->members, r->clients, r->spare}, &c->roster,
        rf_min(s->per_round, c->roster.present), s->over_select, random);
    return seat_members(c, now_ms);
}

void rf_coordinator_postpone(rf_coordinator *coordinator, uint64_t until_ms)
{
    coordinator->standing.next_ms = until_ms;
}

rf_status rf_coordinator_restore(rf_coordinator *coordinator,
                                 const rf_round *saved, uint64_t now_ms,
                                 rf_error *err)
{
    rf_coordinator *c = coordinator;
    rf_round *r = &c->round;
    if (c->standing.phase != RF_GATHERING ||
        saved->number != c->standing.rounds_done + 1 || saved->count > c->seats)
        return rf_fail(err, RF_EINVAL,
                       "round %" PRIu64 " of %zu clients is not the next one",
                       saved->number, saved->count);
    for (size_t seat = 0; seat < saved->count; seat++) {
        r->members[seat] = saved->members[seat];
        r->clients[seat] = saved->clients[seat];
        r->spare[seat] = saved->spare[seat];
        RF_TRY(rf_roster_enrol(&r->members[seat].name, &c->roster,
                               saved->members[seat], saved->clients[seat],
                               err));
    }
    r->number = saved->number;
    r->attempt = saved->attempt;
    r->count = saved->count;
    seat_members(c, now_ms);
    return RF_OK;
}

/* ---- Closing it ---------------------------------------------------------- */

static void accept_update(rf_coordinator *c, size_t seat, rf_report report)
{
    rf_round *r = &c->round;
    if (c->settings.max_examples && report.examples > c->settings.max_examples)
        report.examples = c->settings.max_examples;
    settle(r, seat, RF_ACCEPTED, report);
    rf_keep keep = r->members[seat].keep;
    if (--c->wanted[keep] > 0)
        return;
    for (size_t other = 0; other < r->count; other++)
        if (r->members[other].keep == keep && r->outcomes[other] == RF_AWAITED)
            settle(r, other, RF_SURPLUS, (rf_report){0});
}

static void take_answer(rf_coordinator *c, const rf_event *event)
{
    rf_round *r = &c->round;
    if (c->standing.phase != RF_TRAINING || event->round != r->number ||
        event->now_ms >= r->deadline_ms ||
        r->outcomes[event->seat] != RF_AWAITED)
        return;
    if (event->kind == RF_EVENT_DECLINE)
        settle(r, event->seat, RF_DECLINED, (rf_report){0});
    else if (event->report.examples == 0)
        settle(r, event->seat, RF_EMPTY, (rf_report){0});
    else
        accept_update(c, event->seat, event->report);
}

static rf_action close_round(rf_coordinator *c, uint64_t now_ms)
{
    rf_round *r = &c->round;
    for (size_t seat = 0; seat < r->count; seat++)
        if (r->outcomes[seat] == RF_AWAITED) {
            settle(r, seat, RF_SILENT, (rf_report){0});
            rf_roster_excuse(&c->roster, r->members[seat].name);
        }
    if (r->accepted >= c->settings.quorum)
        return enter(c, RF_FOLDING, RF_ACTION_FOLD);
    c->standing.next_ms = later(
        now_ms, (uint64_t)FIRST_RETRY_MS << (r->attempt < LAST_RETRY_DOUBLINGS
                                                 ? r->attempt
                                                 : LAST_RETRY_DOUBLINGS));
    return enter(c, RF_GATHERING, RF_ACTION_ABANDON);
}

/* ---- Events -------------------------------------------------------------- */

/* Any event but a JOIN or a LEAVE may be the one that finds a wait over. */
static rf_action stop_waiting(rf_coordinator *c, uint64_t now_ms)
{
    rf_phase phase = c->standing.phase;
    if (phase == RF_GATHERING || phase == RF_PAUSING)
        return open_round(c, now_ms);
    if (phase == RF_TRAINING &&
        (c->round.awaited == 0 || now_ms >= c->round.deadline_ms))
        return close_round(c, now_ms);
    return RF_ACTION_NONE;
}

static rf_status expect(const rf_coordinator *c, rf_phase wanted, rf_error *err)
{
    if (c->standing.phase != wanted)
        return rf_fail(err, RF_EINVAL, "%s was completed, but is not under way",
                       rf_phase_names[wanted]);
    return RF_OK;
}

static rf_status react(rf_action *out, rf_coordinator *c, const rf_event *event,
                       rf_error *err)
{
    rf_round *r = &c->round;
    switch (event->kind) {
    case RF_EVENT_JOIN:
        RF_TRY(rf_roster_enrol(NULL, &c->roster, event->member, event->client,
                               err));
        *out = RF_ACTION_NONE;
        return RF_OK;
    case RF_EVENT_DECOMPOSED:
        RF_TRY(expect(c, RF_DECOMPOSING, err));
        if (c->settings.deadline_ms)
            r->deadline_ms = later(event->now_ms, c->settings.deadline_ms);
        *out = enter(c, RF_TRAINING, RF_ACTION_DISPATCH);
        return RF_OK;
    case RF_EVENT_FOLDED:
        RF_TRY(expect(c, RF_FOLDING, err));
        for (size_t seat = 0; seat < r->count; seat++)
            if (event->unsound[seat])
                settle(r, seat, RF_UNSOUND, (rf_report){0});
        *out = enter(c, RF_COMMITTING, RF_ACTION_COMMIT);
        return RF_OK;
    case RF_EVENT_COMMITTED:
        RF_TRY(expect(c, RF_COMMITTING, err));
        c->standing.phase = RF_GATHERING;
        c->standing.rounds_done = r->number;
        c->standing.next_ms = later(c->opened_ms, c->settings.interval_ms);
        break;
    case RF_EVENT_UPDATE:
    case RF_EVENT_DECLINE:
        if (event->seat >= r->count)
            return rf_fail(err, RF_EINVAL, "the round has no seat %zu",
                           event->seat);
        take_answer(c, event);
        break;
    case RF_EVENT_LEAVE:
        rf_roster_excuse(&c->roster, event->member.name);
        *out = RF_ACTION_NONE;
        return RF_OK;
    case RF_EVENT_TICK:
        break;
    }
    *out = stop_waiting(c, event->now_ms);
    return RF_OK;
}

rf_status rf_coordinator_step(rf_action *out, rf_coordinator *coordinator,
                              const rf_event *event, rf_error *err)
{
    rf_status st = react(out, coordinator, event, err);
    coordinator->standing.present = coordinator->roster.present;
    return st;
}
