#include <string.h>

#include "core/memory.h"
#include "core/text.h"
#include "transport/http_client_private.h"

#define MAX_TOKEN 256
#define MAX_HEADER_BYTES 65536
#define MAX_REASON_BYTES ((size_t)4096)
#define EAGER_BYTES 65536 /* a longer body waits to hear that it is wanted */
#define CANCEL_CHECK_MS 100
#define GET_TEXT_MS 30000

/* libcurl counts its users, under a lock, so each client is one of them. */
rf_status rf_http_client_create(rf_http_client **out,
                                const rf_http_target *target, rf_error *err)
{
    rf_http_client *c = rf_calloc(1, sizeof *c);
    if (!c || curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        free(c);
        return rf_fail_nomem(err);
    }
    c->target = *target;
    c->multi = curl_multi_init();
    c->easy = curl_easy_init();
    rf_status st = c->multi && c->easy ? rf_http_target_resolve(c, err)
                                       : rf_fail_nomem(err);
    if (st != RF_OK) {
        rf_http_client_destroy(c);
        return st;
    }
    *out = c;
    return RF_OK;
}

void rf_http_client_destroy(rf_http_client *client)
{
    if (!client)
        return;
    curl_easy_cleanup(client->easy);
    curl_multi_cleanup(client->multi);
    curl_free(client->url);
    curl_free(client->host);
    free(client->body);
    free(client);
    curl_global_cleanup();
}

const char *rf_http_client_url(const rf_http_client *client)
{
    return client->url;
}

const char *rf_http_client_header(const rf_http_client *client,
                                  const char *name)
{
    struct curl_header *header;
    return curl_easy_header(client->easy, name, 0, CURLH_HEADER, -1, &header)
               ? ""
               : header->value;
}

rf_status rf_http_token_check(const char *token, rf_error *err)
{
    size_t length = 0;
    while (token[length] > ' ' && token[length] <= '~')
        length++;
    if (token[length] || length == 0 || length > MAX_TOKEN)
        return rf_fail(err, RF_EINVAL,
                       "a token is 1 to %d characters of ASCII, without spaces",
                       MAX_TOKEN);
    return RF_OK;
}

CURLcode rf_http_perform(rf_http_client *client)
{
    if (curl_multi_add_handle(client->multi, client->easy) != CURLM_OK)
        return CURLE_OUT_OF_MEMORY;
    CURLcode code = CURLE_ABORTED_BY_CALLBACK;
    while (!client->target.cancel || !*client->target.cancel) {
        int count;
        CURLMcode trouble = curl_multi_perform(client->multi, &count);
        const CURLMsg *done = curl_multi_info_read(client->multi, &count);
        if (done || trouble ||
            curl_multi_poll(client->multi, NULL, 0, CANCEL_CHECK_MS, NULL)) {
            code = done ? done->data.result : CURLE_OUT_OF_MEMORY;
            break;
        }
    }
    curl_multi_remove_handle(client->multi, client->easy);
    return code;
}

/* ---- Receiving ----------------------------------------------------------- */

typedef struct {
    rf_http_client *client;
    const rf_http_call *call;
    size_t header_bytes, size;
    rf_status verdict; /* of the callbacks, which explain it in `err` */
    rf_error *err;
} exchange;

static int status_of(const rf_http_client *c)
{
    long status = RF_HTTP_NO_ANSWER;
    curl_easy_getinfo(c->easy, CURLINFO_RESPONSE_CODE, &status);
    return (int)status;
}

static rf_status fail_too_long(const exchange *x, const char *what,
                               size_t limit)
{
    return rf_fail(x->err, RF_ENETWORK,
                   "%s%s answers with %s of more than %zu bytes",
                   x->client->url, x->call->path, what, limit);
}

/* The body stays terminated, so that it can be read as text. */
static rf_status keep(exchange *x, const char *bytes, size_t count)
{
    rf_http_client *c = x->client;
    if (x->size + count >= c->capacity) {
        size_t capacity = rf_mul(x->size + count + 1, 2);
        uint8_t *body = realloc(c->body, capacity);
        if (!body)
            return rf_fail_nomem(x->err);
        c->body = body;
        c->capacity = capacity;
    }
    memcpy(c->body + x->size, bytes, count);
    x->size += count;
    c->body[x->size] = '\0';
    return RF_OK;
}

static size_t on_header(char *bytes, size_t one, size_t count, void *context)
{
    exchange *x = context;
    x->header_bytes += count;
    if (x->header_bytes > MAX_HEADER_BYTES)
        x->verdict = fail_too_long(x, "headers", MAX_HEADER_BYTES);
    return x->verdict == RF_OK ? count : CURL_WRITEFUNC_ERROR;
}

static size_t on_body(char *bytes, size_t one, size_t count, void *context)
{
    exchange *x = context;
    const rf_http_call *call = x->call;
    int status = status_of(x->client);
    if (status >= 300 || (!call->take && !call->limit)) {
        count = rf_min(count, MAX_REASON_BYTES - x->size); /* less hangs up */
        x->verdict = keep(x, bytes, count);
    } else if (call->take) {
        x->verdict = call->take(call->context, status, bytes, count, x->err);
    } else {
        x->verdict = count > call->limit - x->size
                         ? fail_too_long(x, "a body", call->limit)
                         : keep(x, bytes, count);
    }
    return x->verdict == RF_OK ? count : CURL_WRITEFUNC_ERROR;
}

/* The body's first line. Some error pages quote the request, token and all. */
static void explain(rf_http_answer *answer, char *body, const char *token)
{
    for (char *at = body; token && (at = strstr(at, token)); at++)
        memset(at, '*', strlen(token));
    body[strcspn(body, "\r\n")] = '\0';
    rf_error_set(&answer->reason, "%.400s (HTTP %d)",
                 *body ? body : "no reason given", answer->status);
}

static rf_status conclude(rf_http_answer *out, const exchange *x, CURLcode code)
{
    rf_http_client *c = x->client;
    const char *cause = *c->failure ? c->failure : curl_easy_strerror(code);
    switch (code) {
    case CURLE_ABORTED_BY_CALLBACK:
        return rf_fail(x->err, RF_ECANCELLED, "interrupted");
    case CURLE_OUT_OF_MEMORY:
        return rf_fail_nomem(x->err);
    case CURLE_SSL_CACERT_BADFILE:
        return rf_fail(x->err, RF_EINVAL, "%s", cause);
    case CURLE_SSL_PINNEDPUBKEYNOTMATCH:
    case CURLE_PEER_FAILED_VERIFICATION:
        rf_http_explain_distrust(c, x->err);
        return RF_EREFUSED;
    default:
        break;
    }

    /* A refusal counts even if it is cut short, as one of an upload may be. */
    *out = (rf_http_answer){status_of(c), .body = c->body, .size = x->size};
    if (code == CURLE_OK || out->status >= 300) {
        if (out->status != 200)
            explain(out, (char *)c->body, x->call->token);
    } else {
        out->status = RF_HTTP_NO_ANSWER;
        rf_error_set(&out->reason, "%s", cause);
    }
    return RF_OK;
}

/* ---- Sending ------------------------------------------------------------- */

static bool add_header(struct curl_slist **list, const char *line)
{
    struct curl_slist *longer = line ? curl_slist_append(*list, line) : *list;
    if (longer)
        *list = longer;
    return longer != NULL;
}

static bool set_request(struct curl_slist **headers, CURL *easy,
                        const rf_http_call *call)
{
    bool ready = add_header(
        headers, call->size > EAGER_BYTES ? "Expect: 100-continue" : "Expect:");
    for (size_t i = 0; ready && i < RF_COUNT(call->headers); i++)
        ready = add_header(headers, call->headers[i]);
    if (ready && call->token) {
        char *line = rf_format("Authorization: Bearer %s", call->token);
        ready = line && add_header(headers, line);
        free(line);
    }
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, *headers);
    if (call->body) {
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE,
                         (curl_off_t)call->size);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, call->body);
    }
    if (strcmp(call->method, "HEAD") == 0)
        curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
    if (call->connect_ms && call->connect_ms < RF_HTTP_CONNECT_MS)
        curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS,
                         (long)call->connect_ms);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)call->timeout_ms);
    return ready &&
           !curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, call->method);
}

rf_status rf_http_client_call(rf_http_answer *out, rf_http_client *client,
                              const rf_http_call *call, rf_error *err)
{
    if (call->token)
        RF_TRY(rf_http_token_check(call->token, err));
    exchange x = {client, call, .err = err};
    RF_TRY(keep(&x, "", 0));

    CURL *easy = client->easy;
    struct curl_slist *headers = NULL;
    CURLcode code = CURLE_OUT_OF_MEMORY;
    if (rf_http_prepare(client, call->path) &&
        set_request(&headers, easy, call)) {
        curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
        curl_easy_setopt(easy, CURLOPT_HEADERDATA, &x);
        curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
        curl_easy_setopt(easy, CURLOPT_WRITEDATA, &x);
        code = rf_http_perform(client);
    }
    curl_slist_free_all(headers);
    return x.verdict == RF_OK ? conclude(out, &x, code) : x.verdict;
}

static rf_status take_text(char **out, rf_http_client *c,
                           const rf_http_call *call, rf_error *err)
{
    rf_http_answer answer;
    RF_TRY(rf_http_client_call(&answer, c, call, err));
    if (answer.status == RF_HTTP_NO_ANSWER)
        return rf_fail(err, RF_ENETWORK, "cannot reach %s: %s", c->url,
                       answer.reason.message);
    if (answer.status != 200)
        return rf_fail(err, RF_EREFUSED, "%s refused: %s", c->url,
                       answer.reason.message);
    *out = (char *)c->body;
    c->body = NULL;
    return RF_OK;
}

rf_status rf_http_get_text(char **out, const rf_http_target *target,
                           const char *path, const char *token, size_t limit,
                           rf_error *err)
{
    rf_http_client *client;
    RF_TRY(rf_http_client_create(&client, target, err));
    rf_http_call call = {"GET", path, token, .limit = limit,
                         .timeout_ms = GET_TEXT_MS};
    rf_status st = take_text(out, client, &call, err);
    rf_http_client_destroy(client);
    return st;
}
