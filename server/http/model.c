/* GET /v1/model. A kept model is cut to a class when a device first asks for
 * that, into a file from which every device of the class is then served. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "core/memory.h"
#include "formats/checkpoint.h"
#include "server/by_hand.h"
#include "server/http/hub.h"

struct rf_cut {
    rf_cut *next;
    rf_chore chore;
    rf_hub *hub;
    uint64_t round;
    rf_keep keep;
    enum { CUTTING, READY, FAILED } state;
    int fd; /* of a nameless file, or -1 */
    uint64_t size, digest;
};

/* ---- On the compute worker ----------------------------------------------- */

static rf_status truncate_model(rf_model **model, const rf_cut *cut,
                                rf_error *err)
{
    rf_engine *engine;
    rf_model *smaller;
    RF_TRY(rf_engine_create(&engine, *model, &cut->hub->service->engine->post,
                            err));
    rf_status st = rf_engine_truncate(&smaller, engine, cut->keep, err);
    rf_engine_destroy(engine);
    RF_TRY(st);
    rf_model_destroy(*model);
    *model = smaller;
    return rf_model_set(smaller, RF_KEY_KEEP,
                        rf_decimal_of(rf_keep_ratio(cut->keep)).text, err);
}

static rf_status write_cut(rf_cut *cut, const rf_model *model, rf_error *err)
{
    const rf_service *s = cut->hub->service;
    rf_parcel *parcel;
    RF_TRY(rf_file_nameless(&cut->fd, s->folder, err));
    RF_TRY(rf_parcel_create(&parcel,
                            &(rf_cargo){.model = model,
                                        .wire = s->settings->wire,
                                        .frozen = cut->hub->spool.frozen},
                            NULL, 0, err));
    cut->size = rf_parcel_size(parcel);
    rf_status st =
        rf_parcel_write(&cut->digest, cut->fd, parcel, s->folder, err);
    rf_parcel_destroy(parcel);
    return st;
}

static rf_status make_cut(void *context, rf_error *err)
{
    rf_cut *cut = context;
    rf_path path;
    rf_model *model;
    RF_TRY(rf_archive_path(&path, cut->hub->service->archive, cut->round, err));
    RF_TRY(rf_checkpoint_open(&model, path.text, err));
    rf_status st =
        cut->keep < RF_KEEP_ALL ? truncate_model(&model, cut, err) : RF_OK;
    if (st == RF_OK)
        st = write_cut(cut, model, err);
    rf_model_destroy(model);
    return st;
}

/* ---- On the loop --------------------------------------------------------- */

static bool is_wanted(const rf_cut *cut)
{
    const rf_highlights *h = &cut->hub->highlights;
    return cut->round == h->best || cut->round == h->evaluated;
}

static void cut_made(void *context, rf_status st, const rf_error *why)
{
    rf_cut *cut = context;
    cut->state = st == RF_OK ? READY : FAILED;
    cut->hub->rescan = true;
    if (st != RF_OK && st != RF_ECANCELLED && is_wanted(cut))
        RF_LOG(cut->hub, WARNING,
               "the model of round %" PRIu64 " cannot be served: %s",
               cut->round, why->message);
}

void rf_cuts_prune(rf_hub *hub, bool all)
{
    for (rf_cut **link = &hub->cuts, *cut; (cut = *link);) {
        if (!all && (cut->state == CUTTING ||
                     (cut->state == READY && is_wanted(cut)))) {
            link = &cut->next;
            continue;
        }
        *link = cut->next;
        if (cut->fd >= 0)
            close(cut->fd);
        free(cut);
    }
}

/* NULL without memory. */
static rf_cut *cut_for(rf_hub *hub, uint64_t round, rf_keep keep)
{
    for (rf_cut *cut = hub->cuts; cut; cut = cut->next)
        if (cut->round == round && cut->keep == keep)
            return cut;
    rf_cut *cut = rf_malloc(1, sizeof *cut);
    if (!cut)
        return NULL;
    *cut = (rf_cut){
        hub->cuts, {make_cut, cut_made, cut}, hub, round, keep, CUTTING, -1};
    hub->cuts = cut;
    rf_worker_post(hub->compute, &cut->chore);
    return cut;
}

/* With a descriptor of its own, a download outlives the cut. */
typedef struct {
    rf_hub *hub;
    int fd;
    size_t device;
    uint64_t download;
} sending;

static size_t read_cut(uint8_t *out, uint64_t offset, size_t room,
                       void *context)
{
    const sending *s = context;
    rf_hub *hub = s->hub;
    ssize_t given = hub->presences[s->device].downloads == s->download
                        ? pread(s->fd, out, room, (off_t)offset)
                        : 0;
    if (given <= 0)
        return 0;
    hub->bytes_sent += (size_t)given;
    hub->needed_ms = hub->now_ms;
    return (size_t)given;
}

static void release(void *context)
{
    sending *s = context;
    close(s->fd);
    free(s);
}

static void send_cut(rf_request *request, const rf_cut *cut, size_t device)
{
    sending *s = rf_malloc(1, sizeof *s);
    int fd = s ? fcntl(cut->fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (fd < 0) {
        rf_request_refuse(request, 503,
                          "the server is short of memory or of files");
        free(s);
        return;
    }
    *s = (sending){cut->hub, fd, device,
                   ++cut->hub->presences[device].downloads};
    char etag[24];
    snprintf(etag, sizeof etag, "\"%016" PRIx64 "\"", cut->digest);
    rf_request_stream(request,
                      (rf_body_writer){cut->size, read_cut, release, s},
                      RF_TYPE_PARCEL, etag);
}

bool rf_model_offer(rf_hub *hub, const rf_device *device)
{
    rf_presence *presence = &hub->presences[device->id];
    rf_request *request = presence->fetch.request;
    uint64_t round =
        presence->fetch_round ? presence->fetch_round : hub->highlights.best;
    /* A device that has heard of the end takes the model for the final one. */
    bool undecided = !presence->fetch_round &&
                     hub->standing->phase == RF_FINISHED &&
                     hub->tally.state != RF_TALLY_CLOSED;
    rf_keep keep =
        rf_settings_deployed(hub->service->settings, device->claim.keep);
    const rf_cut *cut = NULL;
    hub->needed_ms = hub->now_ms;
    if (device->revoked)
        rf_refuse_revoked(request, device);
    else if (round == 0)
        rf_request_refuse(request, 404,
                          "there is no model before the first round is over");
    else if (presence->fetch_round && round != hub->highlights.evaluated)
        rf_request_refuse(request, 410,
                          "round %" PRIu64 " is not the one being evaluated",
                          round);
    else if (!undecided &&
             (!(cut = cut_for(hub, round, keep)) || cut->state == FAILED))
        rf_request_refuse(request, 500,
                          "the server cannot cut the model; its log says why");
    else if (cut && cut->state == READY)
        send_cut(request, cut, device->id);
    else if (hub->now_ms >= presence->fetch.until_ms)
        rf_request_refuse(request, 503, "the model is still being %s",
                          undecided ? "chosen" : "cut");
    else
        return false;
    presence->fetch.request = NULL;
    return true;
}

void rf_route_model(const rf_call *call)
{
    rf_hub *hub = call->hub;
    rf_presence *presence = &hub->presences[call->device->id];
    const char *text = rf_request_query(call->request, "round");
    uint64_t round = 0;
    if (text && (!rf_parse_count(&round, text) || round == 0)) {
        rf_request_refuse(call->request, 400,
                          "a round is a whole number from 1");
        return;
    }
    if (presence->fetch.request)
        rf_request_refuse(presence->fetch.request, 409,
                          "a newer download has taken over");
    rf_cuts_prune(hub, false); /* so that one that failed is tried again */
    presence->fetch_round = round;
    rf_hub_park(hub, &presence->fetch, call->request, call->device->id);
    rf_model_offer(hub, call->device);
}
