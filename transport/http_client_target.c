/* Whom a client talks to, by which way, and whether it trusts them. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "core/file.h"
#include "transport/http_client_private.h"
#include "transport/protocol.h"

#define PIN_PREFIX "sha256//"
#define PIN_DIGITS 43 /* and then one of padding */
#define BASE64 \
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

/* A live server is never silent for longer than a poll. */
#define STALL_SECONDS (2L * RF_MAX_POLL_MS / 1000 + 10)

/* ---- Checking a target --------------------------------------------------- */

/* libcurl resolves "localhost" itself, so no name server can move it. */
static bool is_loopback(const char *host)
{
    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) == 1)
        return ntohl(address.s_addr) >> 24 == 127;
    return strcasecmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0;
}

static bool has_part(CURLU *url, CURLUPart which)
{
    char *part = NULL;
    bool found = curl_url_get(url, which, &part, 0) == CURLUE_OK;
    curl_free(part);
    return found;
}

static bool is_tls(const rf_http_client *c)
{
    return strncmp(c->url, "https://", strlen("https://")) == 0;
}

/* A URL that is refused may hold a secret, so no message repeats it. */
static rf_status read_url(rf_http_client *c, CURLU *url, rf_error *err)
{
    const char *text = c->target.url ? c->target.url : "";
    if (strncasecmp(text, "http://", strlen("http://")) != 0 &&
        strncasecmp(text, "https://", strlen("https://")) != 0)
        return rf_fail(err, RF_EINVAL,
                       "the server's URL must begin with https:// or http://");
    CURLUcode code = curl_url_set(url, CURLUPART_URL, text, 0);
    if (code != CURLUE_OK)
        return rf_fail(err, RF_EINVAL, "the server's URL is malformed: %s",
                       curl_url_strerror(code));
    if (has_part(url, CURLUPART_USER) || strpbrk(text, "?#"))
        return rf_fail(err, RF_EINVAL,
                       "the server's URL cannot have a user, a query or a "
                       "fragment");
    if (curl_url_get(url, CURLUPART_URL, &c->url, CURLU_NO_DEFAULT_PORT) ||
        curl_url_get(url, CURLUPART_HOST, &c->host, 0))
        return rf_fail_nomem(err);
    for (size_t end = strlen(c->url); c->url[end - 1] == '/';)
        c->url[--end] = '\0';
    c->loopback = is_loopback(c->host);
    return RF_OK;
}

static rf_status check_route(const rf_http_client *c, CURLU *url, rf_error *err)
{
    bool local = c->loopback;
    if (c->target.proxy && *c->target.proxy) {
        char *host;
        curl_url_set(url, CURLUPART_URL, NULL, 0);
        if (curl_url_set(url, CURLUPART_URL, c->target.proxy,
                         CURLU_GUESS_SCHEME | CURLU_NON_SUPPORT_SCHEME) ||
            curl_url_get(url, CURLUPART_HOST, &host, 0))
            return rf_fail(err, RF_EINVAL, "the proxy's URL is malformed");
        local = local && is_loopback(host);
        curl_free(host);
    }
    if (!is_tls(c) && !local && !c->target.insecure)
        return rf_fail(err, RF_EINVAL,
                       "%s would send the token off this machine unencrypted; "
                       "use https://, or allow it as insecure",
                       c->url);
    return RF_OK;
}

/* libcurl would take anything else for the name of a file. */
static bool is_pin(const char *text)
{
    size_t prefix = strlen(PIN_PREFIX);
    return strncmp(text, PIN_PREFIX, prefix) == 0 &&
           strspn(text + prefix, BASE64) == PIN_DIGITS &&
           strcmp(text + prefix + PIN_DIGITS, "=") == 0;
}

static rf_status check_trust(const rf_http_client *c, rf_error *err)
{
    const rf_http_target *t = &c->target;
    if (t->pin && !is_pin(t->pin))
        return rf_fail(err, RF_EINVAL,
                       "a pin is " PIN_PREFIX " and %d characters of base64",
                       PIN_DIGITS + 1);
    if (t->pin && !is_tls(c))
        return rf_fail(err, RF_EINVAL, "a pin needs https://, not %s", c->url);
    if (t->ca_file && access(t->ca_file, R_OK) != 0)
        return rf_fail_errno(err, "read", t->ca_file);
    return RF_OK;
}

rf_status rf_http_target_resolve(rf_http_client *client, rf_error *err)
{
    CURLU *url = curl_url();
    rf_status st = url ? read_url(client, url, err) : rf_fail_nomem(err);
    if (st == RF_OK)
        st = check_route(client, url, err);
    curl_url_cleanup(url);
    return st == RF_OK ? check_trust(client, err) : st;
}

/* ---- Reaching it --------------------------------------------------------- */

static void skip_authorities(CURL *easy)
{
    curl_easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, 0L);
    curl_easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, 0L);
}

static bool set_trust(CURL *easy, const rf_http_target *t)
{
    if (t->pin) {
        skip_authorities(easy);
        return !curl_easy_setopt(easy, CURLOPT_PINNEDPUBLICKEY, t->pin);
    }
    if (t->ca_file) {
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
        return !curl_easy_setopt(easy, CURLOPT_CAINFO, t->ca_file);
    }
    return true;
}

/* A proxy that the caller names outranks the environment's exceptions too. */
static bool set_proxy(CURL *easy, const char *proxy)
{
    return !proxy || (!curl_easy_setopt(easy, CURLOPT_PROXY, proxy) &&
                      !curl_easy_setopt(easy, CURLOPT_NOPROXY, ""));
}

bool rf_http_prepare(rf_http_client *client, const char *path)
{
    CURL *easy = client->easy;
    curl_easy_reset(easy);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, client->failure);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* wait for no resolver */
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)RF_HTTP_CONNECT_MS);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);

    const char *proxy = client->target.proxy;
    char *url = rf_format("%s%s", client->url, path);
    bool ready =
        url && !curl_easy_setopt(easy, CURLOPT_URL, url) &&
        !curl_easy_setopt(easy, CURLOPT_USERAGENT, "librefract/" RF_VERSION) &&
        set_proxy(easy, !proxy && client->loopback ? "" : proxy) &&
        set_trust(easy, &client->target);
    free(url);
    return ready;
}

/* ---- Saying why it is not trusted ---------------------------------------- */

typedef char pin_text[sizeof PIN_PREFIX + PIN_DIGITS + 1];

/* libcurl tells the key's hash only to its trace. Reading it there spares
 * devices a library for cryptography. */
static int overhear_pin(CURL *easy, curl_infotype kind, char *line, size_t size,
                        void *pin)
{
    static const char lead[] = "public key hash: ";
    const char *found = memmem(line, size, lead, strlen(lead));
    size_t length = sizeof(pin_text) - 1;
    if (kind == CURLINFO_TEXT && found &&
        (size_t)(line + size - found) >= strlen(lead) + length)
        memcpy(pin, found + strlen(lead), length);
    return 0;
}

static const char *certificate_field(CURL *easy, const char *label)
{
    struct curl_certinfo *chain = NULL;
    curl_easy_getinfo(easy, CURLINFO_CERTINFO, &chain);
    if (!chain || chain->num_of_certs == 0)
        return NULL;
    for (const struct curl_slist *f = chain->certinfo[0]; f; f = f->next)
        if (strncmp(f->data, label, strlen(label)) == 0)
            return f->data + strlen(label);
    return NULL;
}

void rf_http_explain_distrust(rf_http_client *client, rf_error *err)
{
    char cause[sizeof client->failure];
    memcpy(cause, client->failure, sizeof cause);

    CURL *easy = client->easy;
    pin_text pin = "unknown";
    if (rf_http_prepare(client, "/")) {
        skip_authorities(easy);
        curl_easy_setopt(easy, CURLOPT_CONNECT_ONLY, 1L); /* it sends nothing */
        curl_easy_setopt(easy, CURLOPT_CERTINFO, 1L);
        curl_easy_setopt(easy, CURLOPT_DEBUGFUNCTION, overhear_pin);
        curl_easy_setopt(easy, CURLOPT_DEBUGDATA, pin);
        curl_easy_setopt(easy, CURLOPT_VERBOSE, 1L);
        rf_http_perform(client);
        curl_easy_setopt(easy, CURLOPT_VERBOSE, 0L);
    }
    const char *names =
        certificate_field(easy, "X509v3 Subject Alternative Name:");
    if (!names)
        names = certificate_field(easy, "Subject:");

    if (client->target.pin)
        rf_error_set(err,
                     "%s is not the server expected: its pin is %s, not %s",
                     client->url, pin, client->target.pin);
    else
        rf_error_set(
            err,
            "cannot trust %s: %s (we asked for %s, and its certificate "
            "is for %s)",
            client->url, cause, client->host, names ? names : "unknown names");
}
