#include "cli/operator.h"

#include <stdio.h>

#include "core/memory.h"
#include "server/access.h"
#include "server/store.h"
#include "transport/http_client.h"

#define MAX_ANSWER_BYTES ((size_t)16 << 20)

rf_status operator_ask(json_t **out, const char *folder, const char *path,
                       rf_error *err)
{
    rf_contact contact;
    RF_TRY(rf_contact_read(&contact, folder, err));
    *out = NULL;
    if (!rf_store_is_in_use(
            folder)) /* whatever has its port now gets no token */
        return RF_OK;

    rf_path token_path;
    char *token, *text;
    RF_TRY(rf_path_join(&token_path, folder, RF_OPERATOR_TOKEN_FILE, err));
    RF_TRY(rf_token_read(&token, token_path.text, err));
    rf_http_target target = {.url = contact.local_url,
                             .pin = contact.pin[0] ? contact.pin : NULL,
                             .proxy = "",
                             .insecure = true};
    rf_status st =
        rf_http_get_text(&text, &target, path, token, MAX_ANSWER_BYTES, err);
    free(token);
    RF_TRY(st);
    *out = rf_json_of_source(text);
    free(text);
    return *out ? RF_OK
                : rf_fail(err, RF_ENETWORK, "%s did not answer in JSON",
                          contact.local_url);
}

score_label score_describe(const json_t *score)
{
    score_label label = {"-"};
    if (rf_json_integer_at(score, "examples") <= 0)
        return label;
    char result[24];
    if (json_is_number(json_object_get(score, "accuracy")))
        snprintf(result, sizeof result, "%.1f%%",
                 100 * rf_json_number_at(score, "accuracy"));
    else if (json_is_number(json_object_get(score, "loss")))
        snprintf(result, sizeof result, "loss %.4g",
                 rf_json_number_at(score, "loss"));
    else
        return label;
    snprintf(label.text, sizeof label.text, "%s on %lld examples, round %lld",
             result, rf_json_integer_at(score, "examples"),
             rf_json_integer_at(score, "round"));
    return label;
}
