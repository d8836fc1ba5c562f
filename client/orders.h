/* Checks what a server sends, and turns it into plain structs. These are pure
 * functions; RF_ENETWORK always means that the server is at fault. */
#ifndef RF_CLIENT_ORDERS_H
#define RF_CLIENT_ORDERS_H

#include "core/keep.h"
#include "nn/network.h"
#include "nn/recipe.h"
#include "transport/protocol.h"

typedef struct {
    rf_keep keep;
    double holdout;
    rf_scaling scaling; /* unknown if the server does not say */
} rf_welcome;

/* `most` is the keep ratio that the device offered. */
rf_status rf_welcome_read(rf_welcome *out, const uint8_t *bytes, size_t size,
                          rf_keep most, rf_error *err);

typedef enum {
    RF_ORDER_WAIT,
    RF_ORDER_TRAIN,
    RF_ORDER_EVALUATE,
    RF_ORDER_FINISH,
    RF_ORDER_UNKNOWN, /* a later server's */
} rf_order_kind;

/* A Task message. */
typedef struct {
    rf_order_kind kind;
    uint64_t round, rounds, id, seed;
    rf_recipe recipe; /* only for training */
    bool wants_sums;  /* only for evaluating */
} rf_order;

rf_status rf_order_read(rf_order *out, const uint8_t *bytes, size_t size,
                        rf_error *err);

/* The same for two orders only if they ask for the same work. */
uint64_t rf_order_hash(const rf_order *order);

/* Checks that the terms hold no more values than the share `keep` of each
 * layer's would. A shard's factorised layers count all their terms when whole,
 * which a model's may always be. */
rf_status rf_terms_check(const rf_model *model, rf_keep keep, bool is_shard,
                         rf_error *err);

/* Takes the network from a model's metadata, and checks that its parameters are
 * exactly the model's tensors. Clear the network whatever the outcome. */
rf_status rf_network_read(rf_network *network, const rf_model *model,
                          rf_error *err);

/* RF_EREFUSED if both are known and they differ. */
rf_status rf_scaling_expect(const rf_scaling *ours, const rf_scaling *theirs,
                            rf_error *err);

/* ---- The headers of transfers -------------------------------------------- */

rf_status rf_parcel_length_read(uint64_t *out, const char *text,
                                uint64_t max_bytes, rf_error *err);

/* Whether a Content-Range is that of all but the first `held` of `size`. */
bool rf_range_is_rest(const char *text, uint64_t held, uint64_t size);

/* An Upload-Offset is at most `sent`, and ends a frame of a body of `size`. */
rf_status rf_upload_offset_read(uint64_t *out, const char *text, uint64_t sent,
                                uint64_t size, rf_error *err);

#endif
