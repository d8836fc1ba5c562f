/* POST /v1/task */
#include <inttypes.h>

#include "server/http/hub.h"
#include "transport/sums.h"

static void describe_training(Rf__Pb__Task *task, Rf__Pb__Recipe *out,
                              const rf_hub *hub, size_t seat)
{
    const rf_round *round = hub->round;
    rf_recipe recipe = rf_settings_recipe(
        rf_coordinator_settings(hub->coordinator), round->number);
    out->epochs = recipe.epochs;
    out->batch = recipe.batch;
    out->micro_batch = recipe.micro_batch;
    out->flip_crop = recipe.augment == RF_AUGMENT_FLIP_CROP;
    out->rate = recipe.rate;
    out->momentum = recipe.momentum;
    out->decay = recipe.decay;
    out->dense_decay = recipe.dense_decay;
    out->clip_lr = recipe.clip_lr;
    out->clip_norm = recipe.clip_norm;

    task->kind = RF__PB__TASK__KIND__TRAIN;
    task->round = round->number;
    task->id = hub->spool.first_id + seat;
    task->seed = hub->service->settings->seed;
    task->recipe = out;
    if (round->deadline_ms != UINT64_MAX)
        task->deadline_ms = round->deadline_ms > hub->now_ms
                                ? round->deadline_ms - hub->now_ms
                                : 1;
}

/* Evaluating comes first: it is brief, and a busy device would never get to it.
 */
bool rf_task_offer(rf_hub *hub, const rf_device *device)
{
    rf_wait *wait = &hub->presences[device->id].poll;
    size_t seat = rf_hub_awaited_seat(hub, device);
    Rf__Pb__Recipe recipe = RF__PB__RECIPE__INIT;
    Rf__Pb__Task task = RF__PB__TASK__INIT;
    task.round = hub->standing->rounds_done;
    task.rounds = hub->service->settings->rounds;
    if (rf_scores_owed(hub, device)) {
        task.kind = RF__PB__TASK__KIND__EVALUATE;
        task.round = hub->highlights.evaluated;
        task.wants_sums = true;
    } else if (seat != RF_NO_SEAT && hub->uploads[seat].state == RF_ARRIVING) {
        describe_training(&task, &recipe, hub, seat);
    } else if (hub->standing->phase == RF_FINISHED) {
        task.kind = RF__PB__TASK__KIND__FINISHED;
    } else if (hub->now_ms < wait->until_ms && !device->revoked) {
        return false;
    }

    if (device->revoked)
        rf_refuse_revoked(wait->request, device);
    else
        rf_answer_message(wait->request, &task.base);
    wait->request = NULL;
    return true;
}

static void take_decline(rf_hub *hub, const rf_device *device,
                         const Rf__Pb__Poll__Decline *decline)
{
    size_t seat = rf_hub_awaited_seat(hub, device);
    if (seat == RF_NO_SEAT || decline->task != hub->spool.first_id + seat ||
        hub->uploads[seat].state != RF_ARRIVING)
        return;
    const char *why = rf_decline_describe((rf_decline)decline->code);
    RF_LOG(hub, WARNING, "round %" PRIu64 " leaves out %s: %s",
           hub->round->number, device->claim.name, why);
    rf_hub_decline(hub, seat, why);
}

static void take_goodbye(rf_hub *hub, const rf_device *device)
{
    uint64_t rounds = hub->standing->last_round;
    rf_error err;
    if (hub->standing->phase != RF_FINISHED || device->left_after >= rounds)
        return;
    if (rf_registry_leave(hub->registry, device->claim.name, rounds, &err) !=
        RF_OK)
        RF_LOG(hub, WARNING, "%s", err.message);
}

static void answer_wait(const rf_hub *hub, rf_request *request)
{
    Rf__Pb__Task wait = RF__PB__TASK__INIT;
    wait.rounds = hub->service->settings->rounds;
    rf_answer_message(request, &wait.base);
}

static rf_status read_score(rf_received_sums *out, const rf_hub *hub,
                            const Rf__Pb__Poll__Score *score, rf_error *err)
{
    if (score->examples && !rf_accuracy_is_valid(score->accuracy))
        return rf_fail(err, RF_EINVAL, "an accuracy is from 0 to 1, not %g",
                       score->accuracy);
    RF_TRY(rf_sums_read(out, score, err));
    size_t theirs = out->sums.counts.classes,
           ours = hub->service->expected.classes->count;
    if (theirs && hub->service->describes_itself && theirs != ours)
        return rf_fail(err, RF_EINVAL,
                       "the counts are of %zu classes, and the model has %zu",
                       theirs, ours);
    return RF_OK;
}

static void take_poll(const rf_call *call, const void *message)
{
    const Rf__Pb__Poll *poll = message;
    const Rf__Pb__Poll__Score *score = poll->score;
    rf_hub *hub = call->hub;
    const rf_device *device = call->device;
    rf_received_sums received;
    rf_error err;
    if (score && read_score(&received, hub, score, &err) != RF_OK) {
        rf_request_refuse(call->request, 400, "%s", err.message);
        return;
    }

    rf_presence *presence = &hub->presences[device->id];
    bool was_absent = presence->absent;
    rf_hub_set_absent(hub, device, poll->leaving);
    if (!was_absent && presence->absence_recorded)
        RF_LOG(hub, INFO, "%s has left", device->claim.name);
    if (poll->decline)
        take_decline(hub, device, poll->decline);
    if (score)
        rf_scores_take(
            hub, device,
            (rf_device_score){score->round,
                              {score->examples, score->loss, score->accuracy}},
            &received.sums);
    if (poll->goodbye)
        take_goodbye(hub, device);

    if (presence->poll.request) /* its device is rarely still there to hear */
        answer_wait(hub, presence->poll.request);
    presence->poll.request = NULL;
    if (poll->leaving) {
        rf_hub_dismiss(hub, device);
        answer_wait(hub, call->request);
        return;
    }
    rf_hub_park(hub, &presence->poll, call->request, device->id);
    rf_task_offer(hub, device);
}

void rf_route_task(const rf_call *call)
{
    rf_call_expect(call, &rf__pb__poll__descriptor,
                   call->device->claim.evaluates ? RF_MAX_SCORING_POLL_BYTES
                                                 : RF_MAX_POLL_BYTES,
                   take_poll);
}
