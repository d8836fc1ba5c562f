/* When devices' scores choose the best model. An evaluated round's tally opens
 * as the round is committed, and closes once every device that is present has
 * scored it, or at the latest:
 *
 *   - in a run that waits for scores, at the deadline; no round opens before;
 *   - in any other, as the next evaluated round is folded, or after the last
 *     round when no score has come for as long as the grace.
 *
 * The pooled scores are then synced to RF_HOLDOUT_FILE as a closed line, which
 * decides the choice, in this process and in any later one. */
#include <inttypes.h>
#include <math.h>

#include "server/http/hub.h"

/* ---- On the compute worker ----------------------------------------------- */

static rf_status judge(void *context, rf_error *err)
{
    rf_hub *hub = context;
    rf_archive *archive = hub->service->archive;
    RF_TRY(rf_scores_append(hub, json_incref(hub->tally.record), true, err));
    RF_TRY(rf_archive_judge(archive, hub->tally.record, err));
    hub->tally.outcome = archive->highlights;
    return RF_OK;
}

/* ---- On the loop --------------------------------------------------------- */

void rf_hub_take_highlights(rf_hub *hub, const rf_highlights *highlights)
{
    hub->highlights = *highlights;
    hub->rescan = true;
    if (rf_best_is_final(&highlights->choice, hub->service->archive->criterion))
        rf_hub_tell(hub, (rf_event){.kind = RF_EVENT_STOP});
}

static void judged(void *context, rf_status st, const rf_error *why)
{
    rf_hub *hub = context;
    rf_tally *t = &hub->tally;
    const rf_criterion *c = hub->service->archive->criterion;
    rf_score_key key = rf_criterion_key(c, c->score);
    if (st == RF_OK && hub->service->waits_for_scores &&
        isnan(rf_score_at(t->record, key.text)))
        RF_LOG(hub, WARNING,
               "the devices gave round %" PRIu64
               " no %s, so it cannot be the best",
               t->outcome.choice.judged, key.text);
    json_decref(t->record);
    t->record = NULL;
    t->state = RF_TALLY_CLOSED;
    rf_hub_check(hub, st, why);
    if (hub->status != RF_OK)
        return;
    rf_hub_take_highlights(hub, &t->outcome);
    hub->needed_ms = hub->now_ms;
    rf_hub_tell(hub, (rf_event){.kind = RF_EVENT_SCORED});
}

void rf_tally_open(rf_hub *hub)
{
    if (hub->tally.state != RF_TALLY_CLOSED ||
        !rf_highlights_await_scores(&hub->highlights,
                                    hub->service->archive->criterion))
        return;
    hub->tally = (rf_tally){RF_TALLY_OPEN, hub->now_ms, hub->now_ms};
    if (hub->service->waits_for_scores)
        rf_hub_tell(hub, (rf_event){.kind = RF_EVENT_AWAIT_SCORES});
}

rf_status rf_tally_recover(rf_hub *hub, rf_error *err)
{
    const rf_service *s = hub->service;
    uint64_t round = hub->highlights.evaluated;
    for (size_t i = 0; i < hub->registry->count; i++)
        if (hub->registry->devices[i]->left_after >= round)
            return RF_OK; /* the run has ended since */
    rf_tally_open(hub);
    if (hub->tally.state != RF_TALLY_OPEN || !s->waits_for_scores)
        return RF_OK;
    /* A pool is lost with its process, so every device scores again. */
    RF_TRY(rf_journal_rewind(s->folder, RF_SCORES_FILE, round - 1, err));
    return rf_journal_rewind(s->folder, RF_HOLDOUT_FILE, round - 1, err);
}

void rf_tally_close(rf_hub *hub)
{
    rf_tally *t = &hub->tally;
    if (t->state != RF_TALLY_OPEN)
        return;
    t->record =
        rf_json_set(rf_scores_take_pooled(hub), RF_KEY_CLOSED, json_true());
    t->state = RF_TALLY_CLOSING;
    t->chore = (rf_chore){judge, judged, hub};
    rf_worker_post(hub->compute, &t->chore);
}

/* As with an update, whoever misses the deadline is not waited for again. */
static void excuse_the_silent(rf_hub *hub)
{
    for (size_t i = 0; i < hub->presence_count; i++) {
        const rf_device *device = hub->registry->devices[i];
        if (device->revoked || hub->presences[i].absent ||
            !rf_scores_owed(hub, device))
            continue;
        RF_LOG(hub, WARNING,
               "the scores of round %" PRIu64
               " leave out %s: it missed the deadline",
               hub->highlights.evaluated, device->claim.name);
        rf_hub_set_absent(hub, device, true);
    }
}

void rf_tally_advance(rf_hub *hub, size_t owed)
{
    const rf_service *s = hub->service;
    const rf_tally *t = &hub->tally;
    if (t->state != RF_TALLY_OPEN)
        return;
    uint64_t deadline_ms = s->settings->deadline_ms;
    bool complete = owed == 0 && (hub->standing->present || t->scores),
         overdue =
             s->waits_for_scores
                 ? deadline_ms && hub->now_ms - t->opened_ms >= deadline_ms
                 : hub->standing->phase == RF_FINISHED &&
                       hub->now_ms - t->heard_ms >= s->grace_ms;
    if (overdue && s->waits_for_scores)
        excuse_the_silent(hub);
    if (complete || overdue)
        rf_tally_close(hub);
}
