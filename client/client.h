/* The inside of an rf_client. client.c holds its life, join.c its joining,
 * talk.c its polls and work.c its tasks. */
#ifndef RF_CLIENT_CLIENT_H
#define RF_CLIENT_CLIENT_H

#include "client/config.h"
#include "client/identity.h"
#include "client/orders.h"
#include "client/transfer.h"
#include "core/metrics.h"

/* What the next poll says of the last task. */
typedef struct {
    enum { RF_NEWS_NONE, RF_NEWS_DECLINE, RF_NEWS_SCORE } kind;
    uint64_t task, round;
    rf_decline code;
    rf_report score;
} rf_news;

struct rf_client {
    rf_config config;
    rf_identity identity;
    rf_link link;
    rf_stash download, update;
    rf_stash frozen; /* kept until the run is over */
    atomic_bool cancel;

    bool joined; /* a 401 ends that */
    rf_welcome welcome;
    rf_names names; /* the run's, as of the last join */
    rf_news news;
    rf_score_sums sums; /* that go with the score in the news */
    size_t micro_batch; /* of the last task, if the built-in trainer did it */
};

/* ---- Messages ------------------------------------------------------------ */

/* RF_OK without `joined` means that it has to be tried again. */
rf_status rf_client_join(rf_client *client, rf_error *err);

/* Leaves `out` alone if the device has to join again. */
rf_status rf_client_poll(rf_order *out, rf_client *client, rf_error *err);

/* The last poll: when the run is over, or when the device stops before that.
 * Each takes a few seconds at most, and the server may not hear it. */
void rf_client_say_goodbye(rf_client *client);
void rf_client_say_leaving(rf_client *client);

rf_http_call rf_client_post(const char *path, rf_packed body, size_t limit);

/* Fails, with the server's reason for refusing `what`. */
rf_status rf_client_fail_refused(const rf_client *client,
                                 const rf_http_answer *answer, const char *what,
                                 rf_error *err);

/* Takes a refusal of `what`: RF_OK if joining again mends it. */
rf_status rf_client_refused(rf_client *client, const rf_http_answer *answer,
                            const char *what, rf_error *err);

/* ---- Tasks; RF_OK means no more than that the device can go on ----------- */

rf_status rf_client_train(rf_client *client, const rf_order *order,
                          rf_error *err);
rf_status rf_client_evaluate(rf_client *client, const rf_order *order,
                             rf_error *err);

/* Empties the stashes of the task in hand. */
rf_status rf_client_drop_work(rf_client *client, rf_error *err);

/* Unless it fails or the device has to join again, the model is saved. */
rf_status rf_client_save_model(rf_client *client, const char *path,
                               rf_error *err);

#endif
