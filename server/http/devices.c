/* GET /v1/devices, and the devices in the status. */
#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "server/http/hub.h"

#define DEVICES_SHOWN 25

/* Those that need an operator's eye come first. */
typedef enum {
    STRAGGLING,
    ABSENT,
    ASIDE,
    TRAINING,
    IDLE,
    FINISHED,
    REVOKED,
    STATES
} state;
static const char *const state_names[] = {"straggling", "absent", "aside",
                                          "training",   "idle",   "finished",
                                          "revoked",    NULL};

/* A straggler is awaited though half of its round has answered. */
static state state_of(const rf_hub *hub, const rf_device *device)
{
    if (device->revoked)
        return REVOKED;
    if (device->left_after >= hub->standing->last_round)
        return FINISHED;
    if (hub->presences[device->id].absent)
        return ABSENT;
    if (rf_hub_awaited_seat(hub, device) != RF_NO_SEAT)
        return 2 * hub->round->awaited <= hub->round->count ? STRAGGLING
                                                            : TRAINING;
    rf_mark mark = rf_coordinator_mark_of(hub->coordinator, device->claim.name);
    return hub->standing->phase != RF_FINISHED &&
                   mark.aside_until > hub->standing->rounds_done
               ? ASIDE
               : IDLE;
}

static json_t *describe(const rf_hub *hub, size_t id, state s)
{
    const rf_claim *claim = &hub->registry->devices[id]->claim;
    const rf_presence *presence = &hub->presences[id];
    double seen_s = presence->seen_ms
                        ? (double)(hub->now_ms - presence->seen_ms) / 1000
                        : NAN;
    return json_pack(
        "{ss sf ss so so sO?}", "name", rf_name_defused(claim->name).text,
        "keep", rf_keep_ratio(claim->keep), "state", state_names[s],
        "seen_seconds_ago", rf_json_of_real(seen_s), "score",
        rf_score_json(&presence->score), "refusal", presence->refusal);
}

/* The status does not tell stragglers apart. */
json_t *rf_devices_json(const rf_hub *hub, size_t first)
{
    json_t *list = json_array();
    for (size_t id = first;
         id < hub->presence_count && id - first < RF_DEVICES_PER_PAGE; id++) {
        state s = state_of(hub, hub->registry->devices[id]);
        list = rf_json_append(
            list, describe(hub, id, s == STRAGGLING ? TRAINING : s));
    }
    return list;
}

typedef struct {
    const char *name; /* a part of it, in any case; or NULL */
    int state;        /* or -1 */
    bool refused;
    uint64_t from;
} query;

static bool read_query(query *q, rf_request *request)
{
    const char *wanted = rf_request_query(request, "state"),
               *from = rf_request_query(request, "from");
    *q = (query){rf_request_query(request, "name"),
                 wanted ? rf_word_index(state_names, wanted) : -1,
                 wanted && strcmp(wanted, "refused") == 0};
    if (wanted && q->state < 0 && !q->refused)
        rf_request_refuse(request, 400,
                          "there is no such state; the nearest is %s",
                          rf_word_nearest(state_names, wanted));
    else if (from && !rf_parse_count(&q->from, from))
        rf_request_refuse(request, 400, "from=N gives the place to list from");
    else
        return true;
    return false;
}

static bool matches(const query *q, const rf_hub *hub, size_t id, state s)
{
    return (q->state < 0 || q->state == (int)s) &&
           (!q->refused || hub->presences[id].refusal) &&
           (!q->name ||
            strcasestr(hub->registry->devices[id]->claim.name, q->name));
}

/* `states` are by device. */
static json_t *select_devices(const rf_hub *hub, const query *q,
                              const state *states)
{
    json_t *list = json_array(), *counts = json_object();
    uint64_t matched = 0;
    json_int_t refused = 0;
    for (state s = 0; s < STATES; s++) {
        json_int_t count = 0;
        for (size_t id = 0; id < hub->presence_count; id++) {
            if (states[id] != s)
                continue;
            count++;
            refused += hub->presences[id].refusal != NULL;
            if (matches(q, hub, id, s) && matched++ >= q->from &&
                matched - q->from <= DEVICES_SHOWN)
                list = rf_json_append(list, describe(hub, id, s));
        }
        counts = rf_json_set(counts, state_names[s], json_integer(count));
    }
    return json_pack("{so sI si so}", "counts",
                     rf_json_set(counts, "refused", json_integer(refused)),
                     "matched", (json_int_t)matched, "page_size", DEVICES_SHOWN,
                     "devices", list);
}

void rf_route_devices(const rf_call *call)
{
    const rf_hub *hub = call->hub;
    query q;
    if (!read_query(&q, call->request))
        return;
    state *states = rf_malloc(hub->presence_count, sizeof *states);
    for (size_t id = 0; states && id < hub->presence_count; id++)
        states[id] = state_of(hub, hub->registry->devices[id]);
    rf_answer_json(call->request,
                   states ? select_devices(hub, &q, states) : NULL);
    free(states);
}
