#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/orders.h"
#include "client/transfer.h"

typedef struct {
    rf_link *link;
    rf_stash *stash;
    const rf_wanted *wanted;
    uint64_t furthest; /* only getting past this is progress */

    /* Of the try in hand. */
    bool accepted; /* its headers have been checked */
    bool spoiled;  /* it failed in a way that the next may not */
    rf_frame_sink sink;
} download;

static const char *header(const download *d, const char *name)
{
    return rf_http_client_header(d->link->http, name);
}

static rf_status start_over(download *d, rf_error *err)
{
    d->sink.stored = 0;
    return rf_stash_empty(d->stash, err);
}

static rf_status accept_whole(download *d, rf_error *err)
{
    rf_stash_label label = {d->wanted->subject, .key = d->wanted->key};
    RF_TRY(rf_parcel_length_read(&label.size, header(d, "Content-Length"),
                                 d->link->options->max_bytes, err));
    if (label.size > d->wanted->most_bytes)
        return rf_fail(err, RF_EDECLINED,
                       "a download of %s does not fit in the default budget "
                       "for memory",
                       rf_size_describe(label.size).text);
    const char *etag = header(d, "ETag");
    if (*etag == '"' && strlen(etag) < sizeof label.etag) { /* a strong one */
        snprintf(label.etag, sizeof label.etag, "%s", etag);
        rf_text_defuse(label.etag);
    }
    RF_TRY(start_over(d, err));
    return rf_stash_relabel(d->stash, &label, err);
}

/* What we hold cannot be trusted beside an answer that does not continue it. */
static rf_status accept_rest(download *d, rf_error *err)
{
    const rf_stash_label *label = &d->stash->label;
    const char *range = header(d, "Content-Range"), *etag = header(d, "ETag");
    if (rf_range_is_rest(range, d->sink.stored, label->size) &&
        (!*etag || !*label->etag || strcmp(etag, label->etag) == 0))
        return RF_OK;
    d->spoiled = d->sink.stored > 0;
    RF_TRY(start_over(d, err));
    return rf_fail(err, RF_ENETWORK,
                   "the server sent the range '%.80s' of %s, which is not what "
                   "we asked for",
                   range, d->wanted->path);
}

static rf_status take(void *context, int status, const void *bytes,
                      size_t count, rf_error *err)
{
    download *d = context;
    if (!d->accepted) {
        RF_TRY(status == 206 ? accept_rest(d, err) : accept_whole(d, err));
        d->sink.file = rf_stash_frames(d->stash);
        d->sink.held = 0;
        d->accepted = true;
    }
    uint64_t before = d->sink.stored;
    rf_status st = rf_frame_sink_take(&d->sink, bytes, count, err);
    d->spoiled = st == RF_EINVAL;
    if (d->sink.stored > d->furthest) {
        d->furthest = d->sink.stored;
        rf_link_advance(d->link);
    } else if (d->sink.stored > before) {
        rf_link_touch(d->link);
    }
    rf_link_report(d->link, RF_STAGE_DOWNLOADING, d->sink.stored,
                   d->sink.file.size);
    return st;
}

/* The answer is 200 only if the parcel is whole. */
static rf_status try_once(rf_http_answer *out, download *d, rf_error *err)
{
    /* The last frame is always asked for, so that the server has its say on
     * whether the parcel is still the right one. */
    const rf_stash_label *label = &d->stash->label;
    if (d->sink.stored > 0 && d->sink.stored == label->size)
        d->sink.stored = (label->size - 1) / RF_FRAME_SIZE * RF_FRAME_SIZE;
    if (d->wanted->changes && !*label->etag)
        d->sink.stored = 0;

    char range[48], match[sizeof label->etag + 16];
    snprintf(range, sizeof range, "Range: bytes=%" PRIu64 "-", d->sink.stored);
    snprintf(match, sizeof match, "If-Match: %s", label->etag);
    bool resuming = d->sink.stored > 0;
    rf_http_call call = {"GET", d->wanted->path,
                         .headers = {resuming ? range : NULL,
                                     resuming && *label->etag ? match : NULL},
                         .take = take, .context = d};

    d->accepted = d->spoiled = false;
    rf_status st = rf_link_try(out, d->link, call, err);
    if (st != RF_OK) {
        *out = (rf_http_answer){RF_HTTP_NO_ANSWER, *err};
        return d->spoiled ? RF_OK : st;
    }
    if (resuming && (out->status == 412 || out->status == 416)) {
        d->spoiled = true;
        return start_over(d, err);
    }
    if (out->status / 100 != 2)
        return RF_OK;
    if (!d->accepted || d->sink.stored < label->size)
        return rf_fail(err, RF_ENETWORK, "the server's %s ends too soon",
                       d->wanted->path);
    out->status = 200;
    return RF_OK;
}

rf_status rf_parcel_download(rf_http_answer *out, rf_link *link,
                             rf_stash *stash, const rf_wanted *wanted,
                             rf_error *err)
{
    download d = {link, stash, wanted};
    if (stash->label.size <= link->options->max_bytes)
        d.furthest = d.sink.stored =
            rf_stash_sound_bytes(stash, wanted->subject);
    for (;;) {
        RF_TRY(try_once(out, &d, err));
        if (!d.spoiled && !rf_link_is_transient(out->status))
            break;
        RF_TRY(rf_link_back_off(link, out, err));
    }
    rf_link_advance(link);
    return RF_OK;
}
