/* What the two halves of the HTTP server share. */
#ifndef RF_TRANSPORT_HTTP_SERVER_PRIVATE_H
#define RF_TRANSPORT_HTTP_SERVER_PRIVATE_H

#include <microhttpd.h>
#include <sys/queue.h>

#include "transport/http_server.h"

struct rf_http_server {
    rf_http_options options;
    struct MHD_Daemon *daemon;
    LIST_HEAD(, rf_request) connections;
    size_t connection_count, large_blocks;
    uint64_t now_ms, swept_ms;
    uint64_t accept_ms; /* no sooner, after running out of descriptors */

    SLIST_HEAD(, rf_request) answered; /* while parked, and still suspended */
    uint64_t resume_ms;                /* no sooner are they resumed */
};

/* One for each connection, which has one request at a time. */
struct rf_request {
    rf_http_server *server;
    struct MHD_Connection *connection;
    LIST_ENTRY(rf_request) link;
    SLIST_ENTRY(rf_request) next_answered;
    uint64_t expires_ms;

    const char *method, *path;
    uint64_t length;
    rf_body_reader reader;
    bool begun, parked;
    unsigned status;               /* 0 until it is answered */
    struct MHD_Response *response; /* NULL then, if memory ran out */
};

/* Credits the connection with bytes of a body. */
void rf_request_moved(rf_request *request, size_t bytes);

#endif
