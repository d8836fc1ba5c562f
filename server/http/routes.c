/* Who may ask for what. */
#include <assert.h>
#include <sodium.h>
#include <string.h>
#include <strings.h>

#include "core/clock.h"
#include "core/memory.h"
#include "server/http/hub.h"

/* A device uses one at a time. Each may hold a file open, or a body. */
#define CONNECTIONS_PER_DEVICE 16

static void route_health(const rf_call *call)
{
    rf_request_answer(call->request, (rf_answer){200}, "ok\n", 3);
}

static void route_outline(const rf_call *call)
{
    rf_request_answer(call->request, (rf_answer){200, RF_TYPE_PROTOBUF},
                      call->hub->outline.bytes, call->hub->outline.size);
}

#define BY_JOINERS (RF_BY_JOIN_TOKEN | RF_BY_INVITATION | RF_BY_DEVICE)
#define BY_INSIDERS (RF_BY_JOIN_TOKEN | RF_BY_DEVICE | RF_BY_OPERATOR)

/* A path that ends in # is followed by a task's id, and one in * by any name.
 */
typedef struct {
    const char *method, *path;
    unsigned bearers;
    rf_route_fn *handle;
} route;

static const route routes[] = {
    {"GET", "/v1/outline", BY_JOINERS, route_outline},
    {"POST", "/v1/join", BY_JOINERS, rf_route_join},
    {"POST", "/v1/task", RF_BY_DEVICE, rf_route_task},
    {"GET", "/v1/shards/#", RF_BY_DEVICE, rf_route_shard},
    {"HEAD", "/v1/updates/#", RF_BY_DEVICE, rf_route_update_head},
    {"PUT", "/v1/updates/#", RF_BY_DEVICE, rf_route_update_put},
    {"GET", "/v1/model", RF_BY_DEVICE, rf_route_model},
    {"GET", "/v1/frozen", RF_BY_DEVICE, rf_route_frozen},
    {"GET", "/v1/status", BY_INSIDERS, rf_route_status},
    {"GET", "/v1/history", RF_BY_OPERATOR, rf_route_history},
    {"GET", "/v1/scores", RF_BY_OPERATOR, rf_route_scores},
    {"GET", "/v1/devices", RF_BY_OPERATOR, rf_route_devices},
    {"GET", "/v1/spectrum", RF_BY_OPERATOR, rf_route_spectrum},
    {"GET", "/", ~0U, rf_route_page},
    {"GET", "/page/*", ~0U, rf_route_page},
    {"GET", "/metrics", BY_INSIDERS, rf_route_metrics},
    {"GET", "/healthz", ~0U, route_health},
    {"HEAD", "/healthz", ~0U, route_health},
};

static size_t stem_of(const route *r)
{
    return strcspn(r->path, "#*");
}

static const route *find_route(rf_request *request)
{
    const char *path = rf_request_path(request), *allowed = NULL;
    for (const route *r = routes; r < routes + RF_COUNT(routes); r++) {
        if (strncmp(path, r->path, stem_of(r) + !r->path[stem_of(r)]) != 0)
            continue;
        if (strcmp(rf_request_method(request), r->method) == 0)
            return r;
        allowed = r->method;
    }
    if (allowed)
        rf_request_refuse(request, 405, "this route takes %s", allowed);
    else
        rf_request_refuse(request, 404, "there is no such route");
    return NULL;
}

static bool same_digest(const rf_digest *a, const rf_digest *b)
{
    return sodium_memcmp(a, b, sizeof *a) == 0;
}

/* Only hashes are compared, so timing says nothing of a token. */
static void identify(rf_call *call)
{
    static const char scheme[] = "Bearer ";
    rf_hub *hub = call->hub;
    const char *header = rf_request_header(call->request, "Authorization");
    if (!header || strncasecmp(header, scheme, strlen(scheme)) != 0)
        return;
    rf_error err;
    rf_hub_check(hub, rf_registry_refresh(hub->registry, &err), &err);
    call->token = rf_digest_of(header + strlen(scheme));
    if (same_digest(&call->token, &hub->service->access->operator_token))
        call->bearer = RF_BY_OPERATOR;
    else if (same_digest(&call->token, &hub->service->access->join_token))
        call->bearer = RF_BY_JOIN_TOKEN;
    else if (rf_registry_invites(hub->registry, &call->token))
        call->bearer = RF_BY_INVITATION;
    else if ((call->device = rf_registry_holder(hub->registry, &call->token)))
        call->bearer = RF_BY_DEVICE;
}

/* Each device is a peer of its own. Any number of people may share a token of
 * another kind, so together they are one peer without a limit. */
static void identify_connection(const rf_call *call)
{
    const rf_device *device = call->device;
    if (call->bearer == RF_BY_ANYONE || (device && device->revoked))
        rf_request_identify(call->request, RF_ANONYMOUS, SIZE_MAX);
    else if (device)
        rf_request_identify(call->request, SIZE_MAX - device->id,
                            CONNECTIONS_PER_DEVICE);
    else
        rf_request_identify(call->request, call->bearer, SIZE_MAX);
}

/* It is asked again once a body is in, as that may take a while. */
static bool still_welcome(const rf_call *call)
{
    const rf_device *device = call->device;
    if (call->hub->status != RF_OK)
        rf_request_refuse(call->request, 503, "the server is stopping");
    else if (device && (device->revoked ||
                        !same_digest(&call->token, &device->claim.credential)))
        rf_refuse_revoked(call->request, device);
    else
        return true;
    return false;
}

static bool find_seat(rf_call *call, const char *label)
{
    const rf_hub *hub = call->hub;
    assert(call->device); /* routes with an id take no other bearer */
    uint64_t id;
    if (!rf_task_label_parse(&id, label))
        rf_request_refuse(call->request, 400,
                          "a task's id is 16 lower-case hexadecimal digits");
    else if (hub->standing->phase != RF_TRAINING ||
             id - hub->spool.first_id >= hub->round->count ||
             (rf_call_is_blinkered(call) &&
              id - hub->spool.first_id !=
                  hub->presences[call->device->id].seat))
        rf_request_refuse(call->request, 410,
                          "that task is not of the round in progress");
    else if (hub->round
                 ->clients[call->seat = (size_t)(id - hub->spool.first_id)] !=
             call->device->id)
        rf_request_refuse(call->request, 403, "that task is another device's");
    else
        return true;
    return false;
}

void rf_routes_handle(rf_request *request, void *context)
{
    rf_hub *hub = context;
    hub->now_ms = rf_clock_ms();
    rf_call call = {hub, request, RF_BY_ANYONE};
    identify(&call);
    identify_connection(&call);
    const route *r = find_route(request);
    if (!r)
        return;
    if (!(r->bearers & call.bearer)) {
        rf_request_refuse(request, 401, "%s",
                          call.bearer == RF_BY_ANYONE
                              ? "the token is missing, unknown or used up"
                              : "that kind of token is not for this route");
        return;
    }
    if (!still_welcome(&call) ||
        (r->path[stem_of(r)] == '#' &&
         !find_seat(&call, rf_request_path(request) + stem_of(r))))
        return;
    if (rf_request_length(request) > 0 && r->method[0] != 'P') {
        rf_request_refuse(request, 413, "this route takes no body");
        return;
    }
    if (call.device)
        hub->presences[call.device->id].seen_ms = hub->now_ms;
    r->handle(&call);
}

/* ---- Bodies that are messages -------------------------------------------- */

typedef struct {
    rf_call call;
    const ProtobufCMessageDescriptor *type;
    rf_message_fn *then;
    size_t count;
    uint8_t *bytes; /* until they are unpacked, as the request may be parked */
} letter;

static void destroy_letter(void *context)
{
    letter *l = context;
    free(l->bytes);
    free(l);
}

/* No more comes than the Content-Length. */
static void take_piece(rf_request *request, const uint8_t *bytes, size_t count,
                       void *context)
{
    letter *l = context;
    memcpy(l->bytes + l->count, bytes, count);
    l->count += count;
}

static void deliver(rf_request *request, void *context)
{
    letter *l = context;
    void *message;
    rf_error err;
    l->call.hub->now_ms = rf_clock_ms();
    if (!still_welcome(&l->call))
        return;
    if (rf_message_unpack(&message, l->type, l->bytes, l->count, &err) !=
        RF_OK) {
        rf_request_refuse(request, 400, "%s", err.message);
        return;
    }
    free(l->bytes);
    l->bytes = NULL;
    l->then(&l->call, message);
    rf_message_free(message);
}

void rf_call_expect(const rf_call *call, const ProtobufCMessageDescriptor *type,
                    size_t limit, rf_message_fn *then)
{
    uint64_t length = rf_request_length(call->request);
    letter *l = length <= limit && rf_request_reserve(call->request)
                    ? rf_malloc(1, sizeof *l)
                    : NULL;
    uint8_t *bytes = l ? rf_malloc((size_t)length, 1) : NULL;
    if (bytes) {
        *l = (letter){*call, type, then, .bytes = bytes};
        rf_request_receive(call->request, (rf_body_reader){take_piece, deliver,
                                                           destroy_letter, l});
        return;
    }
    free(l);
    if (length > limit) {
        rf_request_refuse(call->request, 413, "a %s is limited to %zu bytes",
                          type->short_name, limit);
    } else {
        rf_request_refuse(call->request, 503, "the server is out of memory");
    }
}
