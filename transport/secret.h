/* Tokens: reading them from files, and their hashes. */
#ifndef RF_TRANSPORT_SECRET_H
#define RF_TRANSPORT_SECRET_H

#include "core/error.h"

/* BLAKE2b of a secret, in hexadecimal. Secrets are random, so it needs no salt.
 */
typedef struct {
    char text[65];
} rf_digest;
rf_digest rf_digest_of(const char *secret);

/* Reads a file that holds one token and perhaps white space; to be freed. */
rf_status rf_token_read(char **out, const char *path, rf_error *err);

#endif
