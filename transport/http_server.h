/* An HTTP server, through libmicrohttpd, that runs on its caller's thread.
 *
 * A handler answers a request, or asks for its body, or just keeps it. One that
 * is kept after all of it has arrived is parked: it costs no thread, and stays
 * valid until it is answered. After an answer it must not be used again. */
#ifndef RF_TRANSPORT_HTTP_SERVER_H
#define RF_TRANSPORT_HTTP_SERVER_H

#include "transport/certificate.h"
#include "transport/listener.h"

typedef struct rf_http_server rf_http_server;
typedef struct rf_request rf_request;

typedef struct {
    const rf_listener *listener;
    const rf_certificate *certificate; /* NULL for plain HTTP */
    size_t max_connections; /* see rf_request_identify for who gives way */

    /* A connection that is not parked is cut after this long. Each byte of a
     * body buys it one millisecond back, so a trickle cannot hold it open. */
    uint64_t idle_ms;

    /* Called once the headers are in. */
    void (*handle)(rf_request *request, void *context);
    void *context;
} rf_http_options;

/* What the options point to must outlive the server. */
rf_status rf_http_server_create(rf_http_server **out,
                                const rf_http_options *options, rf_error *err);

/* Answers what is parked with 503 first. */
void rf_http_server_destroy(rf_http_server *server);

/* Waits until there is traffic, or `wake_fd` is readable, or `wait_ms` have
 * passed, and does a bounded amount of work. Returns whether `wake_fd` is. */
bool rf_http_server_turn(rf_http_server *server, int wake_fd, int wait_ms);

size_t rf_http_server_connections(const rf_http_server *server);

/* ---- A request ----------------------------------------------------------- */

/* These two hold only while the handler runs. */
const char *rf_request_method(const rf_request *request);
const char *rf_request_path(const rf_request *request);

const char *rf_request_header(const rf_request *request,
                              const char *name); /* or NULL */
const char *rf_request_query(const rf_request *request,
                             const char *name);        /* or NULL */
uint64_t rf_request_length(const rf_request *request); /* of its body */

#define RF_ANONYMOUS 0

/* Says whose valid token the request has shown, by an id that stands for
 * that peer. Past `most` connections, the peer loses its least recently used.
 *
 * A full server makes room for a new connection. It drops the oldest anonymous
 * one, or the oldest that is not its peer's latest if there are more of those.
 * With neither to drop, it closes the new one. A parked one is never dropped.
 */
void rf_request_identify(rf_request *request, size_t id, size_t most);

/* Asks to hold the whole body in memory, until its reader is released. Large
 * bodies share a budget, and this is false if that is spent. */
bool rf_request_reserve(rf_request *request);

/* `take` gets the body in pieces, and `end` follows unless the connection is
 * cut or the request was answered first. `release` always comes last. */
typedef struct {
    void (*take)(rf_request *request, const uint8_t *bytes, size_t count,
                 void *context);
    void (*end)(rf_request *request, void *context);
    void (*release)(void *context);
    void *context;
} rf_body_reader;

void rf_request_receive(rf_request *request, rf_body_reader reader);

/* ---- Its answer ---------------------------------------------------------- */

typedef struct {
    const char *name, *value;
} rf_header;

typedef struct {
    unsigned status;
    const char *type;
    rf_header headers[4]; /* as many as have a name */
} rf_answer;

void rf_request_answer(rf_request *request, rf_answer answer, const void *bytes,
                       size_t count);

/* The same for text that outlives the server, which is not copied. */
void rf_request_answer_constant(rf_request *request, rf_answer answer,
                                const char *text);

/* One line of text says why. */
void rf_request_refuse(rf_request *request, unsigned status, const char *format,
                       ...) RF_PRINTF(3, 4);

/* `read` gives some bytes from `offset`, or 0 to cut the connection. `release`
 * always comes last. */
typedef struct {
    uint64_t size;
    size_t (*read)(uint8_t *out, uint64_t offset, size_t room, void *context);
    void (*release)(void *context);
    void *context;
} rf_body_writer;

/* Sends the body, or the part that a Range header asks for. `etag` may be NULL;
 * otherwise If-Match and If-Range are held to it. */
void rf_request_stream(rf_request *request, rf_body_writer writer,
                       const char *type, const char *etag);

#endif
