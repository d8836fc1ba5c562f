#include "client/orders.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "core/memory.h"
#include "nn/program.h"
#include "transport/frames.h"

typedef struct {
    const char *name;
    double value, least, most;
} range;

static rf_status check_ranges(const range *ranges, size_t count, rf_error *err)
{
    for (const range *r = ranges; r < ranges + count; r++)
        if (!(r->value >= r->least && r->value <= r->most))
            return rf_fail(err, RF_EINVAL, "its %s is %g, not from %g to %g",
                           r->name, r->value, r->least, r->most);
    return RF_OK;
}

/* Bad input, when it comes from the server. */
static rf_status blame(rf_status st, const char *what, rf_error *err)
{
    return st == RF_EINVAL ? rf_fail_in(err, RF_ENETWORK,
                                        "the server's %s makes no sense", what)
                           : st;
}

/* ---- Welcome ------------------------------------------------------------- */

static rf_status read_data(rf_scaling *scaling, const Rf__Pb__Data *data,
                           rf_error *err)
{
    double values = (double)data->channels * data->height * data->width;
    const range ranges[] = {
        {"size of example", values, 0, RF_MAX_EXAMPLE_VALUES},
        {"number of classes", (double)data->n_classes, 0, RF_MAX_CLASSES},
    };
    RF_TRY(check_ranges(ranges, RF_COUNT(ranges), err));
    return *data->scaling ? rf_scaling_parse(scaling, data->scaling, err)
                          : RF_OK;
}

static rf_status read_welcome(rf_welcome *out, const Rf__Pb__Welcome *m,
                              rf_keep most, rf_error *err)
{
    if (m->version != RF_PROTOCOL_VERSION)
        return rf_fail(err, RF_EINVAL,
                       "it is of protocol version %" PRIu32 ", and we speak %d",
                       m->version, RF_PROTOCOL_VERSION);
    const range ranges[] = {
        {"keep ratio", rf_keep_ratio(m->keep), rf_keep_ratio(1),
         rf_keep_ratio(most)},
        {"holdout", m->holdout, 0, 0.999},
    };
    RF_TRY(check_ranges(ranges, RF_COUNT(ranges), err));
    rf_welcome welcome = {m->keep, m->holdout};
    if (m->data)
        RF_TRY(read_data(&welcome.scaling, m->data, err));
    *out = welcome;
    return RF_OK;
}

rf_status rf_welcome_read(rf_welcome *out, const uint8_t *bytes, size_t size,
                          rf_keep most, rf_error *err)
{
    Rf__Pb__Welcome *m = NULL;
    rf_status st =
        rf_message_unpack(&m, &rf__pb__welcome__descriptor, bytes, size, err);
    if (st == RF_OK)
        st = read_welcome(out, m, most, err);
    rf_message_free(m);
    return blame(st, "welcome", err);
}

/* ---- Tasks --------------------------------------------------------------- */

static rf_status read_recipe(rf_recipe *out, const Rf__Pb__Recipe *r,
                             rf_error *err)
{
    if (!r)
        return rf_fail(err, RF_EINVAL, "it has no recipe");
    const range ranges[] = {
        {"number of epochs", (double)r->epochs, 1, 1e6},
        {"batch", (double)r->batch, 1, 1e9},
        {"micro-batch", (double)r->micro_batch, 0, RF_MAX_MICRO_BATCH},
        {"rate", r->rate, 0, 1e12},
        {"momentum", r->momentum, 0, 0.999},
        {"decay", r->decay, 0, 1000},
        {"dense_decay", r->dense_decay, 0, 1000},
        {"clip_lr", r->clip_lr, 0, 1e12},
        {"clip_norm", r->clip_norm, 0, 1e12},
    };
    RF_TRY(check_ranges(ranges, RF_COUNT(ranges), err));
    *out = (rf_recipe){
        .epochs = (size_t)r->epochs,
        .batch = (size_t)r->batch,
        .micro_batch = (size_t)r->micro_batch,
        .augment = r->flip_crop ? RF_AUGMENT_FLIP_CROP : RF_AUGMENT_NONE,
        .rate = r->rate,
        .momentum = r->momentum,
        .decay = r->decay,
        .dense_decay = r->dense_decay,
        .clip_lr = r->clip_lr,
        .clip_norm = r->clip_norm,
    };
    return RF_OK;
}

static rf_status read_order(rf_order *out, const Rf__Pb__Task *m, rf_error *err)
{
    rf_order order = {(unsigned)m->kind < RF_ORDER_UNKNOWN
                          ? (rf_order_kind)m->kind
                          : RF_ORDER_UNKNOWN,
                      m->round,
                      m->rounds,
                      m->id,
                      m->seed,
                      .wants_sums = m->wants_sums};
    bool trains = order.kind == RF_ORDER_TRAIN;
    range round = {"round", (double)m->round, trains, (double)m->rounds};
    if (trains || order.kind == RF_ORDER_EVALUATE)
        RF_TRY(check_ranges(&round, 1, err));
    if (trains)
        RF_TRY(read_recipe(&order.recipe, m->recipe, err));
    *out = order;
    return RF_OK;
}

rf_status rf_order_read(rf_order *out, const uint8_t *bytes, size_t size,
                        rf_error *err)
{
    Rf__Pb__Task *m = NULL;
    rf_status st =
        rf_message_unpack(&m, &rf__pb__task__descriptor, bytes, size, err);
    if (st == RF_OK)
        st = read_order(out, m, err);
    rf_message_free(m);
    return blame(st, "task", err);
}

uint64_t rf_order_hash(const rf_order *order)
{
    const rf_recipe *r = &order->recipe;
    const uint64_t counts[] = {order->kind,    order->round, order->id,
                               order->seed,    r->epochs,    r->batch,
                               r->micro_batch, r->augment};
    const double reals[] = {r->rate, r->momentum, r->decay, r->clip_lr,
                            r->clip_norm};
    return XXH3_64bits_withSeed(counts, sizeof counts,
                                XXH3_64bits(reals, sizeof reals));
}

/* ---- Shards and models --------------------------------------------------- */

rf_status rf_terms_check(const rf_model *model, rf_keep keep, bool is_shard,
                         rf_error *err)
{
    size_t sent = 0, allowed = 0;
    for (const rf_tensor *t = model->tensors; t < model->tensors + model->count;
         t++) {
        if (t->terms == 0 && !(is_shard && t->role == RF_ROLE_FACTOR))
            continue;
        size_t side = rf_tensor_side(t);
        sent += rf_tensor_values(t, t->terms ? t->terms : side);
        allowed += rf_tensor_values(t, rf_keep_terms(keep, side));
    }
    if (sent > allowed)
        return rf_fail(err, RF_ENETWORK,
                       "the server sent terms of %zu values in all, and a keep "
                       "ratio of %g allows %zu",
                       sent, rf_keep_ratio(keep), allowed);
    return RF_OK;
}

/* Not rf_network_adopt, as an update must keep the order of its shard. */
static rf_status check_parameters(const rf_graph *graph, const rf_model *model,
                                  rf_error *err)
{
    size_t used = 0;
    for (size_t i = 0; i < graph->count; i++)
        for (rf_parameter which = RF_WEIGHT; which <= RF_BIAS; which++) {
            rf_tensor *t;
            RF_TRY(
                rf_node_bind(&t, graph, &graph->nodes[i], which, model, err));
            used += t != NULL;
        }
    if (used != model->count)
        return rf_fail(err, RF_EINVAL,
                       "the architecture uses %zu tensors, but there are %zu",
                       used, model->count);
    return RF_OK;
}

rf_status rf_network_read(rf_network *network, const rf_model *model,
                          rf_error *err)
{
    rf_status st = rf_model_get(model, RF_KEY_ARCHITECTURE)
                       ? rf_network_recall(network, model, err)
                       : rf_fail(err, RF_EINVAL, "it has no architecture");
    if (st == RF_OK)
        st = check_parameters(&network->graph, model, err);
    return blame(st, "model", err);
}

/* One pair stands for every channel. */
static bool scale_alike(const rf_scaling *a, const rf_scaling *b)
{
    if (a->each != b->each ||
        (a->count != b->count && a->count != 1 && b->count != 1))
        return false;
    for (size_t c = 0; c < rf_max(a->count, b->count); c++)
        if (a->mean[c % a->count] != b->mean[c % b->count] ||
            a->deviation[c % a->count] != b->deviation[c % b->count])
            return false;
    return true;
}

rf_status rf_scaling_expect(const rf_scaling *ours, const rf_scaling *theirs,
                            rf_error *err)
{
    if (ours->count == 0 || theirs->count == 0 || scale_alike(ours, theirs))
        return RF_OK;
    char *wanted = rf_scaling_format(ours), *found = rf_scaling_format(theirs);
    rf_status st = wanted && found
                       ? rf_fail(err, RF_EREFUSED,
                                 "the run scales its input by %s, not by %s",
                                 found, wanted)
                       : rf_fail_nomem(err);
    free(wanted);
    free(found);
    return st;
}

/* ---- The headers of transfers -------------------------------------------- */

rf_status rf_parcel_length_read(uint64_t *out, const char *text,
                                uint64_t max_bytes, rf_error *err)
{
    uint64_t size;
    if (!rf_parse_count(&size, text) || rf_frames_content(size) == 0)
        return rf_fail(err, RF_ENETWORK,
                       "the server sent a Content-Length of '%.40s', which no "
                       "parcel has",
                       text);
    if (size > max_bytes)
        return rf_fail(err, RF_ENETWORK,
                       "the server offers %" PRIu64
                       " bytes, and this device takes at most %" PRIu64,
                       size, max_bytes);
    *out = size;
    return RF_OK;
}

bool rf_range_is_rest(const char *text, uint64_t held, uint64_t size)
{
    char rest[80];
    snprintf(rest, sizeof rest, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, held,
             size - 1, size);
    return held > 0 && strcmp(text, rest) == 0;
}

rf_status rf_upload_offset_read(uint64_t *out, const char *text, uint64_t sent,
                                uint64_t size, rf_error *err)
{
    uint64_t at;
    if (!rf_parse_count(&at, text) || at > sent ||
        (at % RF_FRAME_SIZE != 0 && at != size))
        return rf_fail(err, RF_ENETWORK,
                       "the server's " RF_HEADER_OFFSET " of '%.40s' does not "
                       "end a frame within the %" PRIu64 " bytes that it can "
                       "have",
                       text, sent);
    *out = at;
    return RF_OK;
}
