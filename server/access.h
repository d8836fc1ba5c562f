/* How a served run is reached: its sockets, its certificate, its tokens, and
 * the files that tell operators and devices of them. */
#ifndef RF_SERVER_ACCESS_H
#define RF_SERVER_ACCESS_H

#include "core/file.h"
#include "server/registry.h"
#include "transport/certificate.h"
#include "transport/listener.h"

#define RF_ENDPOINT_FILE "endpoint"
#define RF_JOIN_TOKEN_FILE "join.token"
#define RF_OPERATOR_TOKEN_FILE "operator.token"

typedef struct {
    rf_address listen;
    const char *public_url;        /* or NULL */
    const char *certificate, *key; /* paths; NULL for a generated pair */
    bool tls;                      /* even on loopback */
    bool insecure;                 /* no TLS, even beyond it */
} rf_access_options;

/* The contents of server.json. */
typedef struct {
    char url[512];       /* for devices */
    char local_url[320]; /* for this machine */
    char pin[64];        /* "" without TLS */
    bool pinned;         /* devices trust the pin, not an authority */
    unsigned port;
} rf_contact;

rf_status rf_contact_read(rf_contact *out, const char *folder, rf_error *err);

/* Start it zeroed, and clear it whatever happens. */
typedef struct {
    rf_listener listener;
    rf_certificate certificate; /* empty without TLS */
    rf_contact contact;
    rf_digest join_token, operator_token;
} rf_access;

/* Listens, and touches no file. With port 0, a run that has been served before
 * gets its old port if it can, so that its devices find it again. */
rf_status rf_access_listen(rf_access *access, const rf_access_options *options,
                           const char *folder, rf_error *err);

/* Reads or makes the secrets, and writes server.json and then the endpoint. */
rf_status rf_access_publish(rf_access *access, const rf_access_options *options,
                            const char *folder, rf_error *err);

void rf_access_clear(rf_access *access);

#endif
