/* The sockets that a server listens on. */
#ifndef RF_TRANSPORT_LISTENER_H
#define RF_TRANSPORT_LISTENER_H

#include "core/error.h"

#define RF_MAX_LISTENERS 8

typedef struct {
    char host[256]; /* without brackets; "" for every interface */
    unsigned port;  /* 0 for any that is free */
} rf_address;

/* Reads HOST:PORT, [V6]:PORT, :PORT, or PORT alone for localhost. */
rf_status rf_address_parse(rf_address *out, const char *text, rf_error *err);

/* The host of an http or https URL, as an address with no port. */
rf_status rf_address_of_url(rf_address *out, const char *url, rf_error *err);

typedef struct {
    int sockets[RF_MAX_LISTENERS];
    size_t count;
    unsigned port;
    bool loopback; /* only this machine can connect */
    bool wildcard;
} rf_listener;

/* Listens on every address of the host, all with one port: `localhost` is both
 * 127.0.0.1 and ::1, and `[::]` takes IPv4 too. */
rf_status rf_listener_open(rf_listener *out, const rf_address *address,
                           rf_error *err);
void rf_listener_close(rf_listener *listener);

#endif
