/* What the files of the HTTP server share. */
#ifndef RF_TRANSPORT_HTTP_SERVER_PRIVATE_H
#define RF_TRANSPORT_HTTP_SERVER_PRIVATE_H

#include <microhttpd.h>
#include <sys/queue.h>

#include "transport/http_server.h"

typedef struct {
    TAILQ_HEAD(rf_connections, rf_request) oldest_first;
    size_t count;
} rf_connection_queue;

typedef struct rf_peer rf_peer;

struct rf_http_server {
    rf_http_options options;
    struct MHD_Daemon *daemon;
    LIST_HEAD(, rf_request) connections;
    size_t connection_count, large_blocks;
    uint64_t reserved_bytes; /* for the large bodies that are held in memory */
    uint64_t now_ms, swept_ms;
    uint64_t accept_ms; /* no sooner, after running out of descriptors */

    SLIST_HEAD(, rf_request) answered; /* while parked, and still suspended */
    uint64_t resume_ms;                /* no sooner are they resumed */

    void *peers; /* a search tree of those that have a connection */
    rf_connection_queue anonymous, surplus; /* those that may be dropped */
};

/* One for each connection, which has one request at a time. */
struct rf_request {
    rf_http_server *server;
    struct MHD_Connection *connection;
    LIST_ENTRY(rf_request) link;
    SLIST_ENTRY(rf_request) next_answered;
    uint64_t expires_ms;
    bool suspended; /* parked, or answered and not yet resumed */

    rf_peer *peer;              /* or NULL */
    rf_connection_queue *queue; /* NULL for a peer's latest connection */
    TAILQ_ENTRY(rf_request) in_peer, in_queue;

    const char *method, *path;
    uint64_t length, reserved_bytes;
    rf_body_reader reader;
    bool begun, parked;
    unsigned status;               /* 0 until it is answered */
    struct MHD_Response *response; /* NULL then, if memory ran out */
};

/* Credits the connection with bytes of a body. */
void rf_request_moved(rf_request *request, size_t bytes);

int rf_connection_socket(struct MHD_Connection *connection);

/* A connection begins anonymous, and is removed as it closes. */
void rf_peers_add(rf_request *request);
void rf_peers_remove(rf_request *request);

/* Shuts the connection that gives way to a new one; false if none does. */
bool rf_peers_evict(rf_http_server *server);

#endif
