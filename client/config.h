/* A caller's options, checked and completed, in memory of our own. */
#ifndef RF_CLIENT_CONFIG_H
#define RF_CLIENT_CONFIG_H

#include "core/keep.h"
#include "formats/dataset.h"
#include "formats/yaml.h"
#include "nn/names.h"

typedef struct {
    rf_client_options options; /* with the invitation's, and the defaults */
    rf_keep keep;
    rf_scaling scaling; /* unknown if any will do */
    rf_names names;     /* the options' features and classes */
    const char *expiry; /* of the invitation, as it states it; or NULL */
    rf_strings strings; /* what `options` points to */
} rf_config;

/* Start it zeroed, and clear it whatever the outcome. */
rf_status rf_config_read(rf_config *config, const rf_client_options *given,
                         rf_error *err);
void rf_config_clear(rf_config *config);

/* Reads an invitation or an identity: a YAML map whose `format` is 1, and which
 * has text for each of `keys`, a list that ends with NULL. Start `card` zeroed,
 * and clear it whatever the outcome. */
rf_status rf_card_read(rf_yaml *card, const char *path, const char *const *keys,
                       rf_error *err);
const char *rf_card_get(const rf_yaml *card, const char *key); /* or NULL */

#endif
