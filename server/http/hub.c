#include "server/http/hub.h"

#include <string.h>

#include "core/memory.h"

/* Waits end at different times, so that devices that came together do not all
 * poll again together. */
#define SHORTEST_WAIT_MS 12000
#define WAIT_SPREAD_MS 11000

_Static_assert(SHORTEST_WAIT_MS + WAIT_SPREAD_MS + 1000 < RF_MAX_POLL_MS,
               "a poll is answered within the promised time");

#define RECORDS_PER_ROUND 100

void rf_hub_check(rf_hub *hub, rf_status st, const rf_error *err)
{
    if (hub->status == RF_OK && st != RF_OK) {
        hub->status = st;
        hub->err = *err;
    }
}

void rf_hub_tell(rf_hub *hub, rf_event event)
{
    rf_action action = RF_ACTION_NONE;
    rf_error err;
    if (hub->status != RF_OK)
        return;
    event.now_ms = hub->now_ms;
    rf_hub_check(hub,
                 rf_coordinator_step(&action, hub->coordinator, &event, &err),
                 &err);
    if (action == RF_ACTION_NONE)
        return;
    hub->next = action;
    if (action == RF_ACTION_FOLD || action == RF_ACTION_ABANDON)
        rf_rounds_close(hub, action);
}

void rf_hub_decline(rf_hub *hub, size_t seat, const char *why)
{
    rf_hub_tell(hub, (rf_event){.kind = RF_EVENT_DECLINE,
                                .round = hub->round->number,
                                .seat = seat,
                                .why = why});
}

bool rf_hub_is_training(const rf_hub *hub, uint64_t first_id)
{
    return hub->standing->phase == RF_TRAINING &&
           hub->spool.first_id == first_id;
}

size_t rf_hub_awaited_seat(const rf_hub *hub, const rf_device *device)
{
    size_t seat = hub->presences[device->id].seat;
    bool awaited = hub->standing->phase == RF_TRAINING && seat != RF_NO_SEAT &&
                   hub->round->outcomes[seat] == RF_AWAITED;
    return awaited ? seat : RF_NO_SEAT;
}

static void tell_presence(rf_hub *hub, const rf_device *device)
{
    rf_event_kind kind = device->revoked                     ? RF_EVENT_REVOKE
                         : hub->presences[device->id].absent ? RF_EVENT_LEAVE
                                                             : RF_EVENT_JOIN;
    rf_hub_tell(hub,
                (rf_event){.kind = kind,
                           .member = {device->claim.name, device->claim.keep},
                           .client = device->id});
}

/* An update that is being checked may still count. */
void rf_hub_dismiss(rf_hub *hub, const rf_device *device)
{
    size_t seat = rf_hub_awaited_seat(hub, device);
    if (seat == RF_NO_SEAT)
        return;
    if (device->revoked)
        rf_hub_decline(hub, seat, "it has been revoked");
    else if (hub->presences[device->id].absent &&
             hub->uploads[seat].state == RF_ARRIVING)
        rf_hub_decline(hub, seat, "it has left");
}

rf_status rf_hub_enrol(const rf_device *device, void *context, rf_error *err)
{
    rf_hub *hub = context;
    while (hub->presence_count <= device->id) {
        rf_presence *more =
            rf_grow(hub->presences, hub->presence_count, sizeof *more);
        if (!more)
            return rf_fail_nomem(err);
        more[hub->presence_count++].seat = RF_NO_SEAT;
        hub->presences = more;
    }
    rf_presence *presence = &hub->presences[device->id];
    presence->absent = false;
    presence->absence_recorded = device->absent;
    tell_presence(hub, device);
    if (device->revoked) {
        presence->downloads++;
        hub->rescan = true;
        rf_hub_dismiss(hub, device);
    } else if (device->absent) { /* the coordinator must know it even so */
        presence->absent = true;
        tell_presence(hub, device);
    }
    return RF_OK;
}

bool rf_hub_may_record(rf_hub *hub, const rf_device *device)
{
    rf_presence *presence = &hub->presences[device->id];
    if (presence->records_round != hub->standing->rounds_done) {
        presence->records_round = hub->standing->rounds_done;
        presence->records = 0;
    }
    return ++presence->records <= RECORDS_PER_ROUND;
}

/* A return is always recorded, and only a recorded absence needs it. */
void rf_hub_set_absent(rf_hub *hub, const rf_device *device, bool absent)
{
    rf_presence *presence = &hub->presences[device->id];
    if (presence->absent == absent)
        return;
    presence->absent = absent;
    tell_presence(hub, device);
    if (absent ? !rf_hub_may_record(hub, device) : !presence->absence_recorded)
        return;
    presence->absence_recorded = absent;
    rf_error err;
    if (rf_registry_set_absent(hub->registry, device->claim.name, absent,
                               &err) != RF_OK)
        RF_LOG(hub, WARNING, "%s", err.message);
}

void rf_hub_park(const rf_hub *hub, rf_wait *wait, rf_request *request,
                 size_t device)
{
    uint64_t scattered = (device + hub->now_ms) * 0x9E3779B97F4A7C15U >> 40;
    *wait = (rf_wait){request, hub->now_ms + SHORTEST_WAIT_MS +
                                   scattered % WAIT_SPREAD_MS};
}

void rf_refuse_revoked(rf_request *request, const rf_device *device)
{
    rf_request_refuse(request, 403, "the device '%s' has been revoked",
                      device->claim.name);
}

void rf_answer_message(rf_request *request, const ProtobufCMessage *message)
{
    rf_packed packed;
    rf_error err;
    if (rf_message_pack(&packed, message, &err) != RF_OK) {
        rf_request_refuse(request, 503, "the server is out of memory");
        return;
    }
    rf_request_answer(request, (rf_answer){200, RF_TYPE_PROTOBUF}, packed.bytes,
                      packed.size);
    free(packed.bytes);
}

void rf_answer_text(rf_request *request, const char *type, char *text)
{
    if (text)
        rf_request_answer(request, (rf_answer){200, type}, text, strlen(text));
    else
        rf_request_refuse(request, 503, "the server is out of memory");
    free(text);
}

void rf_answer_json(rf_request *request, json_t *value)
{
    rf_answer_text(request, "application/json", rf_json_finish(value));
}
