/* GET /v1/shards/ID */
#include "core/memory.h"
#include "server/http/hub.h"

typedef struct {
    rf_hub *hub;
    rf_parcel *parcel;
    size_t device;
    uint64_t first_id, download;
} sending;

/* The plan may be gone, or the model changing, once the round has closed. */
static size_t read_shard(uint8_t *out, uint64_t offset, size_t room,
                         void *context)
{
    const sending *s = context;
    if (!rf_hub_is_training(s->hub, s->first_id) ||
        s->hub->presences[s->device].downloads != s->download)
        return 0;
    size_t given = rf_parcel_read(out, s->parcel, offset, room);
    s->hub->bytes_sent += given;
    return given;
}

static void release(void *context)
{
    sending *s = context;
    rf_parcel_destroy(s->parcel);
    free(s);
}

void rf_route_shard(const rf_call *call)
{
    rf_hub *hub = call->hub;
    if (hub->round->outcomes[call->seat] != RF_AWAITED) {
        rf_request_refuse(call->request, 410,
                          "the round no longer waits for that task");
        return;
    }
    rf_cargo cargo = rf_spool_cargo(&hub->spool, call->seat);
    rf_parcel *parcel;
    rf_error err;
    sending *s = rf_malloc(1, sizeof *s);
    rf_status st = s ? rf_parcel_create(&parcel, &cargo, NULL,
                                        hub->spool.first_id + call->seat, &err)
                     : rf_fail_nomem(&err);
    if (st != RF_OK) {
        rf_hub_check(hub, st == RF_EINVAL ? st : RF_OK,
                     &err); /* no retry would help */
        rf_request_refuse(call->request, 503, "%s", err.message);
        free(s);
        return;
    }
    size_t device = call->device->id;
    *s = (sending){hub, parcel, device, hub->spool.first_id,
                   ++hub->presences[device].downloads};
    rf_request_stream(
        call->request,
        (rf_body_writer){rf_parcel_size(parcel), read_shard, release, s},
        RF_TYPE_PARCEL, NULL);
}
