/* What the files of the HTTP client share. */
#ifndef RF_TRANSPORT_HTTP_CLIENT_PRIVATE_H
#define RF_TRANSPORT_HTTP_CLIENT_PRIVATE_H

#include <curl/curl.h>

#include "transport/http_client.h"

#define RF_HTTP_CONNECT_MS 20000

struct rf_http_client {
    rf_http_target target;
    char *url, *host; /* libcurl's */
    bool loopback;

    CURLM *multi; /* holds the connection between calls */
    CURL *easy;
    char failure[CURL_ERROR_SIZE];

    uint8_t *body;
    size_t capacity;
};

/* Checks the client's target, and fills in `url`, `host` and `loopback`. */
rf_status rf_http_target_resolve(rf_http_client *client, rf_error *err);

/* Resets the handle to what every request to the target needs; false without
 * memory. */
bool rf_http_prepare(rf_http_client *client, const char *path);

/* Runs the prepared request. Cancelled, it is CURLE_ABORTED_BY_CALLBACK. */
CURLcode rf_http_perform(rf_http_client *client);

/* Says how the server's certificate differs from what was expected. To learn
 * that, it shakes hands once more. */
void rf_http_explain_distrust(rf_http_client *client, rf_error *err);

#endif
