#include "server/access.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/memory.h"
#include "formats/source.h"

#define CONTACT_FILE "server.json"
#define CONTACT_FORMAT 1

rf_status rf_contact_read(rf_contact *out, const char *folder, rf_error *err)
{
    rf_path path;
    RF_TRY(rf_path_join(&path, folder, CONTACT_FILE, err));
    if (!rf_path_exists(path.text))
        return rf_fail(err, RF_EINVAL,
                       "%s is not the folder of a served run; name the --out "
                       "of `refract serve`",
                       folder);
    json_t *root = rf_json_of_file(path.text);
    const char *url, *local_url, *pin;
    int format, pinned, port;
    bool known = root &&
                 json_unpack(root, "{si ss ss ss sb si}", "format", &format,
                             "url", &url, "local_url", &local_url, "pin", &pin,
                             "pinned", &pinned, "port", &port) == 0 &&
                 format <= CONTACT_FORMAT;
    if (known) {
        *out = (rf_contact){.pinned = pinned, .port = (uint16_t)port};
        snprintf(out->url, sizeof out->url, "%s", url);
        snprintf(out->local_url, sizeof out->local_url, "%s", local_url);
        snprintf(out->pin, sizeof out->pin, "%s", pin);
    }
    json_decref(root);
    return known ? RF_OK
                 : rf_fail(err, RF_EINVAL,
                           "%s is damaged, or of a later format than %d",
                           path.text, CONTACT_FORMAT);
}

rf_status rf_access_listen(rf_access *access, const rf_access_options *options,
                           const char *folder, rf_error *err)
{
    if (!options->certificate != !options->key)
        return rf_fail(err, RF_EINVAL, "--cert and --key go together");
    if (options->insecure && (options->tls || options->certificate))
        return rf_fail(
            err, RF_EINVAL,
            "--insecure means no TLS, so it cannot go with --tls or --cert");
    if (options->certificate)
        RF_TRY(rf_certificate_read(&access->certificate, options->certificate,
                                   options->key, err));

    rf_contact before;
    rf_address again = options->listen;
    if (again.port == 0 && folder &&
        rf_contact_read(&before, folder, err) == RF_OK) {
        again.port = before.port;
        if (rf_listener_open(&access->listener, &again, err) == RF_OK)
            return RF_OK;
    }
    return rf_listener_open(&access->listener, &options->listen, err);
}

static rf_status provide_token(rf_digest *out, const char *folder,
                               const char *name, rf_error *err)
{
    rf_path path;
    RF_TRY(rf_path_join(&path, folder, name, err));
    if (!rf_path_exists(path.text)) {
        rf_secret secret;
        char line[sizeof secret + 1];
        RF_TRY(rf_secret_make(&secret, err));
        snprintf(line, sizeof line, "%s\n", secret.text);
        RF_TRY(rf_file_replace_private(path.text, line, err));
    }
    char *token;
    RF_TRY(rf_token_read(&token, path.text, err));
    *out = rf_digest_of(token);
    free(token);
    return RF_OK;
}

static void format_url(char *out, size_t size, bool tls, const char *host,
                       unsigned port)
{
    bool v6 = strchr(host, ':') != NULL;
    snprintf(out, size, "http%s://%s%s%s:%u", tls ? "s" : "", v6 ? "[" : "",
             host, v6 ? "]" : "", port);
}

static rf_status settle_contact(rf_access *a, const rf_access_options *o,
                                const char *folder, rf_error *err)
{
    rf_contact *c = &a->contact;
    bool tls =
        o->tls || o->certificate || !(a->listener.loopback || o->insecure);
    rf_address public = o->listen;
    if (a->listener.wildcard &&
        gethostname(public.host, sizeof public.host - 1) != 0)
        return rf_fail(err, RF_EINVAL,
                       "this machine has no name; give --public-url");
    c->port = a->listener.port;
    format_url(c->local_url, sizeof c->local_url, tls,
               a->listener.wildcard ? "127.0.0.1" : o->listen.host, c->port);
    format_url(c->url, sizeof c->url, tls, public.host, c->port);
    if (o->public_url) {
        RF_TRY(rf_address_of_url(&public, o->public_url, err));
        if ((size_t)snprintf(c->url, sizeof c->url, "%s", o->public_url) >=
            sizeof c->url)
            return rf_fail(err, RF_EINVAL,
                           "--public-url is limited to %zu bytes",
                           sizeof c->url - 1);
    }

    c->pinned = tls && !o->certificate;
    if (c->pinned) {
        rf_path chain, key;
        RF_TRY(rf_path_join(&chain, folder, "tls.crt", err));
        RF_TRY(rf_path_join(&key, folder, "tls.key", err));
        RF_TRY(rf_certificate_provide(&a->certificate, chain.text, key.text,
                                      public.host, err));
    }
    memcpy(c->pin, a->certificate.pin, sizeof c->pin);
    return RF_OK;
}

static rf_status write_line(const char *folder, const char *name,
                            const char *text, rf_error *err)
{
    rf_path path;
    RF_TRY(rf_path_join(&path, folder, name, err));
    rf_draft_sweep(path.text);
    char *line = text ? rf_format("%s\n", text) : NULL;
    rf_status st =
        line ? rf_file_replace(path.text, line, err) : rf_fail_nomem(err);
    free(line);
    return st;
}

rf_status rf_access_publish(rf_access *access, const rf_access_options *options,
                            const char *folder, rf_error *err)
{
    RF_TRY(provide_token(&access->join_token, folder, RF_JOIN_TOKEN_FILE, err));
    RF_TRY(provide_token(&access->operator_token, folder,
                         RF_OPERATOR_TOKEN_FILE, err));
    RF_TRY(settle_contact(access, options, folder, err));
    const rf_contact *c = &access->contact;
    char *text = rf_json_finish(
        json_pack("{si ss ss ss sb si}", "format", CONTACT_FORMAT, "url",
                  c->url, "local_url", c->local_url, "pin", c->pin, "pinned",
                  c->pinned, "port", (int)c->port));
    rf_status st = write_line(folder, CONTACT_FILE, text, err);
    free(text);
    return st == RF_OK ? write_line(folder, RF_ENDPOINT_FILE, c->url, err) : st;
}

void rf_access_clear(rf_access *access)
{
    rf_listener_close(&access->listener);
    rf_certificate_clear(&access->certificate);
}
