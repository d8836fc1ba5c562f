#include "server/coordinator.h"

#include <inttypes.h>
#include <math.h>

#include "aggregation/noise.h"
#include "core/memory.h"

/* The wait before a round is tried again doubles from the one to the other. */
#define FIRST_RETRY_MS 1000
#define LAST_RETRY_DOUBLINGS 8

const char *const rf_phase_names[] = {"gathering", "pausing",  "decomposing",
                                      "training",  "folding",  "committing",
                                      "scoring",   "finished", NULL};

struct rf_coordinator {
    rf_settings settings;
    rf_standing standing;
    rf_roster roster;
    rf_round round;
    size_t seats;
    size_t wanted[RF_KEEP_ALL + 1]; /* by class: updates still to come */
    uint64_t opened_ms;
    bool awaits_scores;
    bool begun;          /* some round has opened, if only before a restart */
    size_t short_rounds; /* in a row, with fewer updates than least_members */
};

/* The devices that the run can expect. To start with one is to need no more. */
static size_t fleet_size(const rf_coordinator *c)
{
    return c->settings.waits_for_fleet && c->settings.clients > 1
               ? c->roster.count - c->roster.revoked
               : 1;
}

/* A few devices must not use up the rounds that were meant for many. So a
 * quorum that follows the fleet is half of a round, and never one of several.
 */
static size_t least_members(const rf_coordinator *c)
{
    size_t usual = rf_min(c->settings.per_round, fleet_size(c)),
           half = rf_max(rf_ceil_div(usual, 2), rf_min(usual, 2));
    return rf_max(rf_max(half, c->settings.quorum), 1);
}

static size_t needed_to_open(const rf_coordinator *c)
{
    return rf_max(least_members(c),
                  c->begun ? rf_min(fleet_size(c), 2) : c->settings.clients);
}

static void forget_cases(rf_round *r)
{
    for (size_t seat = 0; r->cases && seat < r->count; seat++) {
        free(r->cases[seat].why);
        r->cases[seat] = (rf_case){0};
    }
}

static void release_seats(rf_round *r)
{
    forget_cases(r);
    free(r->members);
    free(r->clients);
    free(r->spare);
    free(r->outcomes);
    free(r->examples);
    free(r->losses);
    free(r->cases);
}

/* Empties the round, and makes room for `seats` members. */
static rf_status reserve_seats(rf_coordinator *c, size_t seats, rf_error *err)
{
    if (c->seats >= seats) {
        forget_cases(&c->round);
        return RF_OK;
    }
    rf_round r = {
        .number = c->round.number,
        .attempt = c->round.attempt,
        .members = rf_calloc(seats, sizeof *r.members),
        .clients = rf_calloc(seats, sizeof *r.clients),
        .spare = rf_calloc(seats, sizeof *r.spare),
        .outcomes = rf_calloc(seats, sizeof *r.outcomes),
        .examples = rf_calloc(seats, sizeof *r.examples),
        .losses = rf_calloc(seats, sizeof *r.losses),
        .cases = rf_calloc(seats, sizeof *r.cases),
    };
    if (!r.members || !r.clients || !r.spare || !r.outcomes || !r.examples ||
        !r.losses || !r.cases) {
        release_seats(&r);
        return rf_fail_nomem(err);
    }
    release_seats(&c->round);
    c->round = r;
    c->seats = seats;
    return RF_OK;
}

rf_status rf_coordinator_create(rf_coordinator **out,
                                const rf_settings *settings,
                                uint64_t rounds_done, rf_error *err)
{
    size_t quorum = rf_max(settings->quorum, 1);
    if (settings->per_round < quorum)
        return rf_fail(err, RF_EINVAL,
                       "%zu clients in each round cannot make a quorum of %zu",
                       settings->per_round, quorum);
    if (rf_settings_private(settings))
        RF_TRY(rf_noise_begin(err));
    rf_coordinator *c = rf_calloc(1, sizeof *c);
    if (!c)
        return rf_fail_nomem(err);
    c->settings = *settings;
    c->begun = rounds_done > 0;
    c->standing = (rf_standing){.rounds_done = rounds_done,
                                .last_round = settings->rounds,
                                .needed = needed_to_open(c)};
    c->round.number = rounds_done;
    rf_status st = reserve_seats(
        c, rf_roster_seats(settings->per_round, settings->over_select), err);
    if (st != RF_OK) {
        free(c);
        return st;
    }
    *out = c;
    return RF_OK;
}

void rf_coordinator_destroy(rf_coordinator *coordinator)
{
    if (!coordinator)
        return;
    rf_roster_clear(&coordinator->roster);
    release_seats(&coordinator->round);
    free(coordinator);
}

void rf_coordinator_set_rate_factor(rf_coordinator *coordinator, double factor)
{
    coordinator->settings.rate_factor = factor;
}

void rf_coordinator_set_census(rf_coordinator *coordinator, rf_census census)
{
    coordinator->settings.census = census;
}

const rf_settings *rf_coordinator_settings(const rf_coordinator *coordinator)
{
    return &coordinator->settings;
}

const rf_standing *rf_coordinator_standing(const rf_coordinator *coordinator)
{
    return &coordinator->standing;
}

const rf_round *rf_coordinator_round(const rf_coordinator *coordinator)
{
    return &coordinator->round;
}

rf_mark rf_coordinator_mark_of(const rf_coordinator *coordinator,
                               const char *name)
{
    const rf_mark *mark = rf_roster_mark(&coordinator->roster, name);
    return mark ? *mark : (rf_mark){0};
}

void rf_coordinator_mark(rf_coordinator *coordinator, const char *name,
                         rf_mark mark)
{
    rf_mark *held = rf_roster_mark(&coordinator->roster, name);
    if (held)
        *held = mark;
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
    c->begun = true;
    return enter(c, RF_DECOMPOSING, RF_ACTION_DECOMPOSE);
}

/* No one is left out if the round could not go on without them. */
static size_t pick_members(rf_coordinator *c)
{
    const rf_settings *s = &c->settings;
    rf_round *r = &c->round;
    rf_picks picks = {r->members, r->clients, r->spare};
    if (rf_roster_admit(&c->roster, r->number) < least_members(c))
        rf_roster_admit(&c->roster, UINT64_MAX);
    if (rf_settings_private(s))
        return rf_roster_toss(picks, &c->roster, rf_settings_rate(s));
    rf_random random = rf_random_stream(
        s->seed, "select", r->number,
        r->attempt ? rf_decimal_of((double)r->attempt).text : "");
    return rf_roster_pick(picks, &c->roster,
                          rf_min(s->per_round, c->roster.admitted),
                          s->over_select, random);
}

static rf_status open_round(rf_action *out, rf_coordinator *c, uint64_t now_ms,
                            rf_error *err)
{
    const rf_settings *s = &c->settings;
    if (c->awaits_scores) {
        *out = enter(c, RF_SCORING, RF_ACTION_NONE);
    } else if (c->standing.rounds_done >= c->standing.last_round) {
        *out = enter(c, RF_FINISHED, RF_ACTION_FINISH);
    } else if (c->roster.present < needed_to_open(c)) {
        *out = enter(c, RF_GATHERING, RF_ACTION_NONE);
    } else if (now_ms < c->standing.next_ms) {
        *out = enter(c, RF_PAUSING, RF_ACTION_NONE);
    } else {
        RF_TRY(reserve_seats(c, rf_settings_private(s) ? c->roster.present : 0,
                             err));
        rf_round *r = &c->round;
        r->attempt = r->number > c->standing.rounds_done ? r->attempt + 1 : 0;
        r->number = c->standing.rounds_done + 1;
        r->count = pick_members(c);
        *out = seat_members(c, now_ms);
    }
    return RF_OK;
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
        saved->number != c->standing.rounds_done + 1 ||
        (saved->count > c->seats && !rf_settings_private(&c->settings)))
        return rf_fail(err, RF_EINVAL,
                       "round %" PRIu64 " of %zu clients is not the next one",
                       saved->number, saved->count);
    RF_TRY(reserve_seats(c, saved->count, err));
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

static rf_status take_answer(rf_coordinator *c, const rf_event *event,
                             rf_error *err)
{
    rf_round *r = &c->round;
    if (c->standing.phase != RF_TRAINING || event->round != r->number ||
        event->now_ms >= r->deadline_ms ||
        r->outcomes[event->seat] != RF_AWAITED)
        return RF_OK;
    char *why = event->why ? rf_strdup(event->why) : NULL;
    if (event->why && !why)
        return rf_fail_nomem(err);
    free(r->cases[event->seat].why);
    r->cases[event->seat].why = why;
    if (event->kind == RF_EVENT_DECLINE)
        settle(r, event->seat, RF_DECLINED, (rf_report){0});
    else if (event->kind == RF_EVENT_UPDATE && event->report.examples == 0)
        settle(r, event->seat, RF_EMPTY, (rf_report){0});
    else if (event->kind == RF_EVENT_UPDATE)
        accept_update(c, event->seat, event->report);
    return RF_OK;
}

/* One that comes back keeps its strikes, until an update of its own is fine. */
static void take_verdict(rf_coordinator *c, size_t seat,
                         const rf_verdict *verdict)
{
    rf_round *r = &c->round;
    rf_case *file = &r->cases[seat];
    rf_mark *mark = rf_roster_mark(&c->roster, r->members[seat].name);
    file->verdict = *verdict;
    file->cleared =
        mark->strikes && r->outcomes[seat] == RF_ACCEPTED && !verdict->struck;
    if (file->cleared)
        *mark = (rf_mark){0};
    if (verdict->struck)
        *mark =
            (rf_mark){mark->strikes + 1,
                      mark->strikes + 1 >= RF_STRIKES && c->settings.set_aside
                          ? r->number + c->settings.set_aside
                          : 0};
    file->mark = *mark;
    if (verdict->unsound)
        settle(r, seat, RF_UNSOUND, (rf_report){0});
}

/* The lower median, which no few devices can set; NaN if there is no loss. */
static double median_loss(const rf_round *r)
{
    double median = NAN;
    for (size_t seat = 0; seat < r->count; seat++) {
        if (r->outcomes[seat] != RF_ACCEPTED)
            continue;
        size_t no_higher = 0;
        for (size_t other = 0; other < r->count; other++)
            no_higher += r->outcomes[other] == RF_ACCEPTED &&
                         r->losses[other] <= r->losses[seat];
        if (2 * no_higher >= r->accepted)
            median = fmin(median, r->losses[seat]);
    }
    return median;
}

/* Once in a run. The factor is a float, which JSON gives back exactly. */
static void decide_rate(rf_coordinator *c)
{
    rf_settings *s = &c->settings;
    bool open = s->rate_factor == 0 && s->max_rate > 0 && s->chance_loss > 0;
    double loss = open ? median_loss(&c->round) : NAN;
    c->round.rate_factor =
        isnan(loss) ? 0 : (float)rf_settings_rate_factor(s, loss);
    if (c->round.rate_factor > 0)
        s->rate_factor = c->round.rate_factor;
}

/* The round's members stand for the fleet, each with no more examples than the
 * guard has believed. The loss of less than a batch says little. */
static void take_census(rf_coordinator *c)
{
    rf_round *r = &c->round;
    if (!rf_settings_take_census(&c->settings))
        return;
    double examples = 0, worst_loss = 0,
           fleet = (double)(c->roster.count - c->roster.revoked);
    for (size_t seat = 0; seat < r->count; seat++) {
        double cap = r->cases[seat].verdict.weight_cap;
        examples += cap > 0 ? cap : r->examples[seat];
        if (r->examples[seat] >= (double)c->settings.recipe.batch)
            worst_loss = fmax(worst_loss, r->losses[seat]);
    }
    if (r->accepted)
        rf_census_add(&c->settings.census, r->number,
                      examples * fleet / (double)r->accepted, median_loss(r),
                      worst_loss);
    r->census = c->settings.census;
}

static bool has_quorum(rf_coordinator *c)
{
    size_t accepted = c->round.accepted;
    if (accepted < c->settings.quorum)
        return false;
    c->short_rounds = accepted < least_members(c) ? c->short_rounds + 1 : 0;
    return !c->settings.waits_for_fleet ||
           c->short_rounds <= c->settings.most_short_rounds;
}

static rf_action close_round(rf_coordinator *c, uint64_t now_ms)
{
    rf_round *r = &c->round;
    for (size_t seat = 0; seat < r->count; seat++)
        if (r->outcomes[seat] == RF_AWAITED) {
            settle(r, seat, RF_SILENT, (rf_report){0});
            rf_roster_excuse(&c->roster, r->members[seat].name);
        }
    /* That a private round was tried again would itself tell who was in it. */
    if (has_quorum(c) || rf_settings_private(&c->settings))
        return enter(c, RF_FOLDING, RF_ACTION_FOLD);
    c->standing.next_ms = later(
        now_ms, (uint64_t)FIRST_RETRY_MS << (r->attempt < LAST_RETRY_DOUBLINGS
                                                 ? r->attempt
                                                 : LAST_RETRY_DOUBLINGS));
    return enter(c, RF_GATHERING, RF_ACTION_ABANDON);
}

/* ---- Events -------------------------------------------------------------- */

static bool is_between_rounds(const rf_coordinator *c)
{
    rf_phase phase = c->standing.phase;
    return phase == RF_GATHERING || phase == RF_PAUSING || phase == RF_SCORING;
}

/* Any event that does not just change who is present, or what is to come, may
 * be the one that finds a wait over. */
static rf_status stop_waiting(rf_action *out, rf_coordinator *c,
                              uint64_t now_ms, rf_error *err)
{
    if (is_between_rounds(c))
        return open_round(out, c, now_ms, err);
    bool over = c->standing.phase == RF_TRAINING &&
                (c->round.awaited == 0 || now_ms >= c->round.deadline_ms);
    *out = over ? close_round(c, now_ms) : RF_ACTION_NONE;
    return RF_OK;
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
            take_verdict(c, seat, &event->verdicts[seat]);
        decide_rate(c);
        take_census(c);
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
    case RF_EVENT_MALFORMED:
        if (event->seat >= r->count)
            return rf_fail(err, RF_EINVAL, "the round has no seat %zu",
                           event->seat);
        RF_TRY(take_answer(c, event, err));
        break;
    case RF_EVENT_LEAVE:
        rf_roster_excuse(&c->roster, event->member.name);
        *out = RF_ACTION_NONE;
        return RF_OK;
    case RF_EVENT_REVOKE:
        rf_roster_revoke(&c->roster, event->member.name);
        *out = RF_ACTION_NONE;
        return RF_OK;
    case RF_EVENT_AWAIT_SCORES:
        c->awaits_scores = true;
        *out = RF_ACTION_NONE;
        return RF_OK;
    case RF_EVENT_STOP:
        c->standing.last_round =
            is_between_rounds(c) ? c->standing.rounds_done : r->number;
        *out = RF_ACTION_NONE;
        return RF_OK;
    case RF_EVENT_SCORED:
        c->awaits_scores = false;
        break;
    case RF_EVENT_TICK:
        break;
    }
    return stop_waiting(out, c, event->now_ms, err);
}

rf_status rf_coordinator_step(rf_action *out, rf_coordinator *coordinator,
                              const rf_event *event, rf_error *err)
{
    rf_status st = react(out, coordinator, event, err);
    coordinator->standing.present = coordinator->roster.present;
    coordinator->standing.needed = needed_to_open(coordinator);
    return st;
}
