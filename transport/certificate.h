/* A server's TLS identity, through GnuTLS. */
#ifndef RF_TRANSPORT_CERTIFICATE_H
#define RF_TRANSPORT_CERTIFICATE_H

#include "core/text.h"

/* Start it zeroed, and clear it whatever happens. */
typedef struct {
    char *chain, *key; /* as PEM */
    char pin[64];      /* "sha256//" and the public key's hash in base64 */
} rf_certificate;

/* Reads both files, and checks that they belong together. */
rf_status rf_certificate_read(rf_certificate *c, const char *chain_path,
                              const char *key_path, rf_error *err);

/* The same, but first makes a key if there is none, and a self-signed
 * certificate if there is none for `host`. That one also names localhost, this
 * machine and each of its addresses. The key, and so the pin, never changes. */
rf_status rf_certificate_provide(rf_certificate *c, const char *chain_path,
                                 const char *key_path, const char *host,
                                 rf_error *err);

void rf_certificate_clear(rf_certificate *c);

#endif
