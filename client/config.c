#include "client/config.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "core/file.h"
#include "core/memory.h"
#include "transport/http_client.h"

#define DEFAULT_MAX_BYTES ((uint64_t)8 << 30)
#define MAX_OPTIONS_BYTES 4096

const char *rf_card_get(const rf_yaml *card, const char *key)
{
    const rf_yaml *value =
        card->kind == RF_YAML_MAP ? rf_yaml_get(card, key) : NULL;
    return value && value->kind == RF_YAML_SCALAR ? value->text : NULL;
}

rf_status rf_card_read(rf_yaml *card, const char *path, const char *const *keys,
                       rf_error *err)
{
    RF_TRY(rf_yaml_read(card, path, err));
    const char *format = rf_card_get(card, "format");
    if (format && strcmp(format, "1") != 0)
        return rf_fail(err, RF_EINVAL,
                       "%s is of format %.8s, and this library reads format 1",
                       path, format);
    const char *missing = format ? NULL : "format";
    for (; !missing && *keys; keys++)
        missing = rf_card_get(card, *keys) ? NULL : *keys;
    return missing ? rf_fail(err, RF_EINVAL, "%s has no '%s'", path, missing)
                   : RF_OK;
}

/* An older caller's struct is shorter. A newer one's is longer, which is fine
 * until it sets something that we would have to ignore. */
static rf_status take_options(rf_client_options *out,
                              const rf_client_options *given, rf_error *err)
{
    size_t size = given ? given->size : 0;
    if (size == 0 || size > MAX_OPTIONS_BYTES || size % sizeof(void *))
        return rf_fail(err, RF_EINVAL,
                       "the options have a size of %zu; set them up with "
                       "RF_CLIENT_OPTIONS_INIT",
                       size);
    for (size_t at = sizeof *out; at < size; at++)
        if (((const char *)given)[at])
            return rf_fail(err, RF_EINVAL,
                           "an option is set that librefract " RF_VERSION
                           " does not have, at byte %zu",
                           at);
    memcpy(out, given, rf_min(size, sizeof *out));
    return RF_OK;
}

/* Points `*field` at a copy of itself, or else of `fallback`. */
static rf_status own(rf_config *c, const char **field, const char *fallback,
                     rf_error *err)
{
    const char *text = *field ? *field : fallback;
    if (!text)
        return RF_OK;
    RF_TRY(rf_strings_add(&c->strings, text, err));
    *field = c->strings.items[c->strings.count - 1];
    return RF_OK;
}

static rf_status own_strings(rf_config *c, const rf_yaml *invite, rf_error *err)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);

    rf_client_options *o = &c->options;
    const struct {
        const char **field, *fallback;
    } strings[] = {
        {&o->server, rf_card_get(invite, "server")},
        {&o->token, rf_card_get(invite, "token")},
        {&o->pin, rf_card_get(invite, "pin")},
        {&o->name, host},
        {&o->invite_file},
        {&o->ca_file},
        {&o->proxy},
        {&o->scaling},
        {&o->state_folder},
        {&o->model_file},
        {&c->expiry, rf_card_get(invite, "expires")},
    };
    for (size_t i = 0; i < RF_COUNT(strings); i++)
        RF_TRY(own(c, strings[i].field, strings[i].fallback, err));
    return RF_OK;
}

static rf_status own_names(rf_config *c, rf_error *err)
{
    const char *const *given[RF_NAME_KINDS] = {
        [RF_FEATURES] = c->options.features, [RF_CLASSES] = c->options.classes};
    c->options.features = c->options.classes = NULL;
    for (rf_name_kind kind = 0; kind < RF_NAME_KINDS; kind++)
        for (const char *const *name = given[kind]; name && *name; name++)
            RF_TRY(rf_strings_add(&c->names.of[kind], *name, err));
    return RF_OK;
}

static rf_status check_numbers(rf_config *c, rf_error *err)
{
    rf_client_options *o = &c->options;
    /* Rounded down, but for the error in a ratio such as 0.57. */
    double thousandths = floor(o->keep * RF_KEEP_ALL + 1e-3);
    if (o->keep != 0 && !(thousandths >= 1 && o->keep <= 1))
        return rf_fail(err, RF_EINVAL,
                       "keep is a ratio from 0.001 to 1, not %g", o->keep);
    c->keep = o->keep == 0 ? RF_KEEP_ALL : (rf_keep)thousandths;
    if (!(o->holdout >= 0 && o->holdout < 1))
        return rf_fail(err, RF_EINVAL,
                       "holdout is a share of at least 0 and below 1, not %g",
                       o->holdout);
    if (o->max_bytes == 0)
        o->max_bytes = DEFAULT_MAX_BYTES;
    if (o->budget_is_process && !o->budget_bytes)
        return rf_fail(err, RF_EINVAL, "budget_is_process needs budget_bytes");
    return o->scaling ? rf_scaling_parse(&c->scaling, o->scaling, err) : RF_OK;
}

static rf_status check(rf_config *c, rf_error *err)
{
    const rf_client_options *o = &c->options;
    if (!o->server)
        return rf_fail(err, RF_EINVAL,
                       "a server's URL or an invite file is needed");
    if (!o->data == !o->train)
        return rf_fail(err, RF_EINVAL,
                       "give either a data callback or a train callback");
    if (o->evaluate && !o->train)
        return rf_fail(err, RF_EINVAL,
                       "an evaluate callback needs a train callback");
    if (o->token)
        RF_TRY(rf_http_token_check(o->token, err));
    return check_numbers(c, err);
}

rf_status rf_config_read(rf_config *config, const rf_client_options *given,
                         rf_error *err)
{
    static const char *const keys[] = {"server", "token", NULL};
    RF_TRY(take_options(&config->options, given, err));
    RF_TRY(own_names(config, err));
    const char *path = config->options.invite_file;
    rf_yaml invite = {0};
    rf_status st = path ? rf_card_read(&invite, path, keys, err) : RF_OK;
    if (st == RF_OK)
        st = own_strings(config, &invite, err);
    rf_yaml_clear(&invite);
    return st == RF_OK ? check(config, err) : st;
}

void rf_config_clear(rf_config *config)
{
    rf_names_clear(&config->names);
    rf_strings_clear(&config->strings);
}
