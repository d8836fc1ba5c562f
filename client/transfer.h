/* Moves a parcel between the server and a stash, however often the way is cut.
 * Each ends with the answer that settled it: 200 once the parcel is across, or
 * else a refusal that another try would not mend. */
#ifndef RF_CLIENT_TRANSFER_H
#define RF_CLIENT_TRANSFER_H

#include "client/link.h"
#include "client/stash.h"

typedef struct {
    char path[64];
    uint64_t subject, key; /* as in a stash's label */
    bool changes; /* the path may lead to another parcel later, as a model's */
    uint64_t most_bytes; /* a larger one is RF_EDECLINED, and is not fetched */
} rf_wanted;

/* Goes on from whatever the stash holds of the parcel. */
rf_status rf_parcel_download(rf_http_answer *out, rf_link *link,
                             rf_stash *stash, const rf_wanted *wanted,
                             rf_error *err);

/* Sends the update that the stash holds. */
rf_status rf_parcel_upload(rf_http_answer *out, rf_link *link, rf_stash *stash,
                           rf_error *err);

#endif
