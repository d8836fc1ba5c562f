#include <inttypes.h>
#include <stdio.h>

#include "client/orders.h"
#include "client/transfer.h"
#include "core/memory.h"

#define PIECE_FRAMES 128 /* 2 MiB */

typedef struct {
    rf_link *link;
    rf_stash *stash;
    char path[32];
    uint8_t *piece;
    size_t piece_frames;
    uint64_t at;       /* how much the server has */
    uint64_t furthest; /* only getting past this is progress */
} upload;

static void move_to(upload *u, uint64_t at)
{
    u->at = at;
    if (at > u->furthest) {
        u->furthest = at;
        rf_link_advance(u->link);
    }
    rf_link_report(u->link, RF_STAGE_UPLOADING, at, u->stash->label.size);
}

static rf_status read_offset(upload *u, uint64_t most, rf_error *err)
{
    uint64_t at;
    RF_TRY(rf_upload_offset_read(
        &at, rf_http_client_header(u->link->http, RF_HEADER_OFFSET), most,
        u->stash->label.size, err));
    move_to(u, at);
    return RF_OK;
}

/* Until the server has had this update's first frame, what it holds may be of
 * an earlier training, and there is no point in asking. */
static rf_status locate(rf_http_answer *out, upload *u, rf_error *err)
{
    out->status = 200;
    u->at = 0;
    if (!u->stash->label.begun)
        return RF_OK;
    RF_TRY(rf_link_call(out, u->link, (rf_http_call){"HEAD", u->path}, err));
    return out->status == 200 ? read_offset(u, u->stash->label.size, err)
                              : RF_OK;
}

/* The first piece is one frame, which even a bad line gets across. */
static rf_status put_piece(rf_http_answer *out, upload *u, rf_error *err)
{
    rf_stash_label label = u->stash->label;
    size_t size = (label.begun ? u->piece_frames : 1) * RF_FRAME_SIZE;
    if (size > label.size - u->at)
        size = (size_t)(label.size - u->at);
    RF_TRY(rf_read_at(u->piece, u->stash->fd, size, u->at, u->stash->path.text,
                      err));

    char offset[48], length[48];
    snprintf(offset, sizeof offset, RF_HEADER_OFFSET ": %" PRIu64, u->at);
    snprintf(length, sizeof length, RF_HEADER_LENGTH ": %" PRIu64, label.size);
    rf_http_call call = {
        "PUT", u->path,
        .headers = {"Content-Type: " RF_TYPE_PARCEL, offset, length},
        .body = u->piece, .size = size};
    RF_TRY(rf_link_try(out, u->link, call, err));
    if (out->status == 200)
        move_to(u, label.size);
    if (out->status != 202)
        return RF_OK;

    RF_TRY(read_offset(u, u->at + size, err));
    label.begun = 1;
    return u->stash->label.begun ? RF_OK
                                 : rf_stash_relabel(u->stash, &label, err);
}

/* Puts pieces for as long as each gets further. */
static rf_status put_pieces(rf_http_answer *out, upload *u, rf_error *err)
{
    for (;;) {
        uint64_t before = u->at;
        RF_TRY(put_piece(out, u, err));
        if (out->status == 413 && u->stash->label.begun && u->piece_frames > 1)
            u->piece_frames /= 2; /* a proxy's limit is lower */
        else if (out->status != 202 || u->at <= before ||
                 u->at == u->stash->label.size)
            return RF_OK;
        rf_link_touch(u->link);
    }
}

static rf_status send_all(rf_http_answer *out, upload *u, rf_error *err)
{
    const rf_stash_label *label = &u->stash->label;
    for (;;) {
        RF_TRY(locate(out, u, err));
        if (out->status != 200 || u->at == label->size)
            return RF_OK;
        RF_TRY(put_pieces(out, u, err));
        if (out->status == 400 &&
            !rf_stash_has_update(u->stash, label->subject))
            return rf_fail(err, RF_EIO,
                           "%s was damaged while it was being sent",
                           u->stash->path.text);
        if (out->status != 202 && out->status != 400 && out->status != 409 &&
            !rf_link_is_transient(out->status))
            return RF_OK;
        RF_TRY(rf_link_back_off(u->link, out, err));
    }
}

rf_status rf_parcel_upload(rf_http_answer *out, rf_link *link, rf_stash *stash,
                           rf_error *err)
{
    upload u = {link, stash, .piece = rf_malloc(PIECE_FRAMES, RF_FRAME_SIZE),
                .piece_frames = PIECE_FRAMES};
    snprintf(u.path, sizeof u.path, "/v1/updates/%s",
             rf_task_label_of(stash->label.key).text);
    rf_link_report(link, RF_STAGE_UPLOADING, 0, stash->label.size);
    rf_status st = u.piece ? send_all(out, &u, err) : rf_fail_nomem(err);
    if (st == RF_OK)
        rf_link_advance(link);
    free(u.piece);
    return st;
}
