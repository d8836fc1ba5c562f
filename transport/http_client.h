/* HTTP requests to one server, over a connection that is kept. */
#ifndef RF_TRANSPORT_HTTP_CLIENT_H
#define RF_TRANSPORT_HTTP_CLIENT_H

#include <stdatomic.h>

#include "core/error.h"

/* As rf_client_options describes these; all but `url` may be NULL. */
typedef struct {
    const char *url, *pin, *ca_file, *proxy;
    bool insecure;
    const atomic_bool *cancel;
} rf_http_target;

/* One try at a text of up to `limit` bytes, which the caller frees.
 * RF_ENETWORK if the server cannot be reached, and RF_EREFUSED with its reason
 * for any status but 200. */
rf_status rf_http_get_text(char **out, const rf_http_target *target,
                           const char *path, const char *token, size_t limit,
                           rf_error *err);

typedef struct rf_http_client rf_http_client;

/* Checks the target, whose strings must outlive the client. */
rf_status rf_http_client_create(rf_http_client **out,
                                const rf_http_target *target, rf_error *err);
void rf_http_client_destroy(rf_http_client *client);

/* The target's URL, normalised and without a final slash. */
const char *rf_http_client_url(const rf_http_client *client);

/* A token has to fit in a header. The message does not repeat it. */
rf_status rf_http_token_check(const char *token, rf_error *err);

typedef rf_status rf_http_take_fn(void *context, int status, const void *bytes,
                                  size_t count, rf_error *err);

typedef struct {
    const char *method, *path; /* "GET", "/v1/model" */
    const char *token;         /* or NULL */
    const char *headers[3];    /* whole lines, or NULL */

    const void *body; /* or NULL */
    size_t size;

    /* The body of a success is kept, up to `limit` bytes, or else handed to
     * `take` in pieces. With neither it is ignored. */
    size_t limit;
    rf_http_take_fn *take;
    void *context;

    uint64_t
        connect_ms; /* shortens the time allowed for connecting, unless 0 */
    uint64_t timeout_ms; /* for the whole call, unless 0 */
} rf_http_call;

#define RF_HTTP_NO_ANSWER 0

typedef struct {
    int status;
    rf_error reason;     /* what is wrong, unless the status is a success */
    const uint8_t *body; /* lasts until the next call */
    size_t size;
} rf_http_answer;

/* A server that is out of reach, stalls or hangs up is no failure here, but
 * RF_HTTP_NO_ANSWER. What fails is what another try would not mend: a server
 * that is not trusted, a reply past its limit, `take`, or cancellation. */
rf_status rf_http_client_call(rf_http_answer *out, rf_http_client *client,
                              const rf_http_call *call, rf_error *err);

/* A header of the answer that is arriving or came last; "" if it has none. */
const char *rf_http_client_header(const rf_http_client *client,
                                  const char *name);

#endif
