/* Who a device is to one server. A state folder keeps that across restarts. */
#ifndef RF_CLIENT_IDENTITY_H
#define RF_CLIENT_IDENTITY_H

#include "core/file.h"
#include "transport/protocol.h"

typedef struct {
    /* Set by the caller, and borrowed. `folder` and `token` may be NULL. */
    const char *folder, *name, *url, *token;

    rf_secret credential;
    rf_task_label token_hash; /* of the token on record */
    bool moved;               /* the URL on record is another */
    bool pending;             /* no server has admitted the credential yet */
    int lock;
} rf_identity;

/* Locks the folder, and reads the credential or else makes and stores one. A
 * folder that belongs to another device or server is RF_EINVAL. Close the
 * identity whatever the outcome; until it is opened, `lock` must be -1. */
rf_status rf_identity_open(rf_identity *identity, rf_error *err);
void rf_identity_close(rf_identity *identity);

bool rf_identity_has_new_token(const rf_identity *identity);

/* Whether it has joined this run before, even in another process. */
static inline bool rf_identity_has_joined(const rf_identity *identity)
{
    return !identity->pending && !rf_identity_has_new_token(identity);
}

/* After a join: records that, the URL, and the token if that is what was
 * accepted. */
rf_status rf_identity_confirm(rf_identity *identity, bool by_token,
                              rf_error *err);

#endif
