/* HEAD and PUT /v1/updates/ID */
#include <inttypes.h>
#include <stdio.h>

#include "core/memory.h"
#include "server/http/hub.h"

static void answer_progress(rf_request *request, unsigned status,
                            const rf_upload *upload)
{
    char offset[24], length[24];

    snprintf(offset, sizeof offset, "%" PRIu64, upload->stored);
    snprintf(length, sizeof length, "%" PRIu64, upload->length);
    rf_request_answer(
        request,
        (rf_answer){status,
                    NULL,
                    {{RF_HEADER_OFFSET, offset},
                     {upload->length ? RF_HEADER_LENGTH : NULL, length}}},
        "", 0);
}

static bool refuse_if_unwanted(rf_request *request, const rf_hub *hub,
                               size_t seat)
{
    bool unwanted = hub->round->outcomes[seat] != RF_AWAITED &&
                    hub->uploads[seat].state != RF_KEPT;
    if (unwanted)
        rf_request_refuse(request, 410,
                          "the round no longer waits for that task");
    return unwanted;
}

void rf_route_update_head(const rf_call *call)
{
    if (!refuse_if_unwanted(call->request, call->hub, call->seat))
        answer_progress(call->request, 200, &call->hub->uploads[call->seat]);
}

/* ---- Checking a whole update --------------------------------------------- */

typedef struct {
    rf_chore chore;
    rf_hub *hub;
    rf_request *request;
    size_t seat;
    rf_keep keep;
    uint64_t first_id, length;
    rf_report report;
} check;

static rf_status check_update(void *context, rf_error *err)
{
    check *c = context;
    return rf_spool_accept(&c->report, &c->hub->spool, c->seat, c->length, err);
}

static void turn_away(const check *c)
{
    rf_spool_discard(&c->hub->spool, c->seat);
    rf_request_refuse(c->request, 410, "%s",
                      rf_hub_is_training(c->hub, c->first_id)
                          ? "the round no longer waits for that task"
                          : "the round closed before the update was in");
}

static void conclude(const check *c, rf_status st, const rf_error *why)
{
    rf_hub *hub = c->hub;
    rf_upload *upload = &hub->uploads[c->seat];
    const rf_round *round = hub->round;
    const char *name = round->members[c->seat].name;
    if (st != RF_OK) {
        *upload = (rf_upload){.uploads = upload->uploads + 1};
        hub->updates_refused++;
        hub->rescan = true;
        RF_LOG(hub, WARNING, "round %" PRIu64 " refuses the update of %s: %s",
               round->number, name, why->message);
        if (st == RF_EINVAL)
            rf_hub_tell(hub, (rf_event){.kind = RF_EVENT_MALFORMED,
                                        .round = round->number,
                                        .seat = c->seat,
                                        .why = why->message});
        rf_request_refuse(c->request, st == RF_EINVAL ? 422 : 507, "%s",
                          st == RF_EINVAL
                              ? why->message
                              : "the server cannot store the update");
        return;
    }
    size_t most = hub->service->settings->max_examples;
    if (most && c->report.examples > most && !hub->warned_of_examples) {
        RF_LOG(hub, WARNING,
               "%s claims %" PRIu64
               " examples; no update weighs more than --max-examples %zu",
               name, c->report.examples, most);
        hub->warned_of_examples = true;
    }
    rf_hub_tell(hub, (rf_event){.kind = RF_EVENT_UPDATE,
                                .round = round->number,
                                .seat = c->seat,
                                .report = c->report});
    rf_outcome outcome = round->outcomes[c->seat];
    if (outcome != RF_ACCEPTED && outcome != RF_EMPTY) {
        turn_away(c);
        return;
    }
    upload->state = RF_KEPT;
    upload->stored = upload->length;
    answer_progress(c->request, 200, upload);
}

/* Until this has run no round is opened, so the spool and the seat still stand.
 */
static void checked(void *context, rf_status st, const rf_error *why)
{
    check *c = context;
    c->hub->checking--;
    c->hub->spool.pending[c->keep]--;
    if (rf_hub_is_training(c->hub, c->first_id))
        conclude(c, st, why);
    else
        turn_away(c);
    free(c);
}

/* How many more updates the round takes of a class. */
static size_t vacancies(const rf_round *round, rf_keep keep)
{
    size_t wanted = 0, accepted = 0;
    for (size_t seat = 0; seat < round->count; seat++)
        if (round->members[seat].keep == keep) {
            wanted += !round->spare[seat];
            accepted += round->outcomes[seat] == RF_ACCEPTED;
        }
    return wanted - accepted;
}

static rf_status wait_in_line(void *context, rf_error *err)
{
    return RF_OK;
}

static void schedule(check *c);

static void waited(void *context, rf_status st, const rf_error *why)
{
    check *c = context;
    rf_hub *hub = c->hub;
    hub->checking--;
    if (st != RF_OK) {
        rf_request_refuse(c->request, 503, "%s", why->message);
        free(c);
    } else if (rf_hub_is_training(hub, c->first_id) &&
               hub->round->outcomes[c->seat] == RF_AWAITED) {
        schedule(c);
    } else {
        turn_away(c);
        free(c);
    }
}

/* An update is stored only if the round has room for it and for all that are
 * pending. One too many could take an acknowledged update's place after a
 * crash, so it waits behind those in the worker's queue, and tries again. */
static void schedule(check *c)
{
    rf_hub *hub = c->hub;
    size_t *pending = &hub->spool.pending[c->keep];
    bool has_room = *pending == 0 || *pending < vacancies(hub->round, c->keep);
    *pending += has_room;
    c->chore = has_room ? (rf_chore){check_update, checked, c}
                        : (rf_chore){wait_in_line, waited, c};
    hub->checking++;
    rf_worker_post(hub->disk, &c->chore);
}

/* ---- Taking a piece ------------------------------------------------------ */

typedef struct {
    rf_hub *hub;
    size_t seat;
    uint64_t first_id, upload;
    rf_spool_file file;
    rf_frame_sink sink;
} receipt;

/* The seat's upload, unless this request has lost its claim to it. */
static rf_upload *upload_of(const receipt *r, rf_request *request)
{
    rf_hub *hub = r->hub;
    if (!rf_hub_is_training(hub, r->first_id))
        rf_request_refuse(request, 410,
                          "the round closed before the update was in");
    else if (hub->uploads[r->seat].uploads != r->upload)
        rf_request_refuse(request, 409, "a newer upload has taken over");
    else if (!refuse_if_unwanted(request, hub, r->seat))
        return &hub->uploads[r->seat];
    return NULL;
}

static void take(rf_request *request, const uint8_t *bytes, size_t count,
                 void *context)
{
    receipt *r = context;
    rf_upload *upload = upload_of(r, request);
    if (!upload)
        return;
    rf_error err;
    rf_status st = rf_frame_sink_take(&r->sink, bytes, count, &err);
    r->hub->bytes_received += count;
    if (r->sink.stored < upload->length)
        upload->stored = r->sink.stored;
    if (st == RF_EINVAL) {
        rf_request_refuse(request, 400, "%s", err.message);
    } else if (st != RF_OK) {
        RF_LOG(r->hub, WARNING, "%s", err.message);
        rf_request_refuse(request, 507, "the server cannot store the update");
    }
}

static void end(rf_request *request, void *context)
{
    const receipt *r = context;
    rf_hub *hub = r->hub;
    rf_upload *upload = upload_of(r, request);
    if (!upload)
        return;
    if (r->sink.stored < upload->length) {
        answer_progress(request, 202, upload);
        return;
    }
    check *c = rf_malloc(1, sizeof *c);
    if (!c) {
        rf_request_refuse(request, 503, "the server is out of memory");
        return;
    }
    *c = (check){.hub = hub,
                 .request = request,
                 .seat = r->seat,
                 .keep = hub->round->members[r->seat].keep,
                 .first_id = r->first_id,
                 .length = upload->length};
    upload->state = RF_CHECKING;
    schedule(c);
}

static void release(void *context)
{
    receipt *r = context;
    rf_spool_file_close(&r->file);
    free(r);
}

typedef struct {
    uint64_t offset, length;
} span;

static bool read_span(span *out, const rf_call *call)
{
    rf_request *request = call->request;
    const rf_upload *upload = &call->hub->uploads[call->seat];
    const char *offset = rf_request_header(request, RF_HEADER_OFFSET),
               *length = rf_request_header(request, RF_HEADER_LENGTH);
    uint64_t piece = rf_request_length(request), least, most;
    rf_cargo sent = rf_spool_cargo(&call->hub->spool, call->seat);
    rf_update_bounds(&least, &most, &sent);
    *out = (span){0, piece};

    if ((offset && !rf_parse_count(&out->offset, offset)) ||
        (length && !rf_parse_count(&out->length, length)))
        rf_request_refuse(request, 400,
                          RF_HEADER_OFFSET " and " RF_HEADER_LENGTH
                                           " are whole numbers");
    else if (out->length > most)
        rf_request_refuse(request, 413,
                          "this update has at most %" PRIu64
                          " bytes, not %" PRIu64,
                          most, out->length);
    else if (out->length < least || rf_frames_content(out->length) == 0)
        rf_request_refuse(request, 422,
                          "this update cannot have %" PRIu64
                          " bytes; its frames take at least %" PRIu64,
                          out->length, least);
    else if (out->offset > out->length || piece > out->length - out->offset)
        rf_request_refuse(request, 413,
                          "the piece goes past " RF_HEADER_LENGTH);
    else if (out->offset > 0 &&
             (out->offset != upload->stored ||
              (upload->length && upload->length != out->length)))
        rf_request_refuse(request, 409,
                          "the upload stands at %" PRIu64 " of %" PRIu64
                          " bytes",
                          upload->stored, upload->length);
    else
        return true;
    return false;
}

static rf_status begin_receipt(const rf_call *call, span piece, rf_error *err)
{
    rf_hub *hub = call->hub;
    rf_spool_file file;
    RF_TRY(rf_spool_file_open(&file, &hub->spool, call->seat,
                              piece.offset ? RF_SPOOL_PART : RF_SPOOL_NEW_PART,
                              err));
    receipt *r = rf_malloc(1, sizeof *r);
    if (!r) {
        rf_spool_file_close(&file);
        return rf_fail_nomem(err);
    }
    rf_upload *upload = &hub->uploads[call->seat];
    *upload = (rf_upload){piece.length, piece.offset, upload->uploads + 1};
    file.framed.size = piece.length;
    *r = (receipt){hub,
                   call->seat,
                   hub->spool.first_id,
                   upload->uploads,
                   file,
                   {file.framed, piece.offset}};
    rf_request_receive(call->request, (rf_body_reader){take, end, release, r});
    return RF_OK;
}

void rf_route_update_put(const rf_call *call)
{
    const rf_upload *upload = &call->hub->uploads[call->seat];
    span piece;
    rf_error err;
    if (refuse_if_unwanted(call->request, call->hub, call->seat))
        return;
    if (upload->state == RF_KEPT) {
        answer_progress(call->request, 200, upload);
    } else if (upload->state == RF_CHECKING) {
        rf_request_refuse(call->request, 503, "the update is being checked");
    } else if (read_span(&piece, call) &&
               begin_receipt(call, piece, &err) != RF_OK) {
        RF_LOG(call->hub, WARNING, "%s", err.message);
        rf_request_refuse(call->request, 507,
                          "the server cannot store the update");
    }
}
