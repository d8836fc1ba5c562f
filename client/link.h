/* A device's line to its server: it waits out failures, and tells the caller's
 * callbacks how things stand. */
#ifndef RF_CLIENT_LINK_H
#define RF_CLIENT_LINK_H

#include "core/random.h"
#include "transport/http_client.h"

typedef struct {
    rf_http_client *http;
    const rf_client_options *options;
    const char *credential;
    const atomic_bool *cancel;
    rf_random jitter;
    uint64_t round, rounds; /* of the last task */

    unsigned failures;      /* since the last progress */
    double failing_since_s; /* the first of them, or any later contact */
    bool warned;
} rf_link;

void rf_link_log(const rf_link *link, rf_log_level level, const char *format,
                 ...) RF_PRINTF(3, 4);
void rf_link_report(const rf_link *link, rf_stage stage, uint64_t done,
                    uint64_t total);

/* The pause before try `n` + 1, with `n` from 1: between half and all of a time
 * that doubles from 100 ms to 30 s. */
double rf_link_backoff_s(rf_link *link, unsigned n);

rf_status rf_link_sleep(const rf_link *link, double seconds, rf_error *err);

/* One try. The token is the credential, unless the call has its own. */
rf_status rf_link_try(rf_http_answer *out, const rf_link *link,
                      rf_http_call call, rf_error *err);

/* Whether a status calls for no more than patience. */
bool rf_link_is_transient(int status);

/* Waits before the next try, or gives up with RF_ENETWORK. */
rf_status rf_link_back_off(rf_link *link, const rf_http_answer *failure,
                           rf_error *err);

/* Says that a try has got us further, which ends the back-off. */
void rf_link_advance(rf_link *link);

/* Says that bytes are getting across, if only a second time. That is contact,
 * but no reason to try more often. */
void rf_link_touch(rf_link *link);

/* Tries until the status is not transient. */
rf_status rf_link_call(rf_http_answer *out, rf_link *link, rf_http_call call,
                       rf_error *err);

#endif
