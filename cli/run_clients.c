/* What a run's clients are called, and the check that a resumed run gives each
 * of them the examples that it had. */
#include <stdio.h>
#include <string.h>
#include <zlib.h>

#include "cli/run.h"
#include "core/memory.h"

#define KEY_DATA "refract.data"
#define KEY_PARTITION "refract.partition"

/* "owners" or "numbers". Names seed the clients' random streams, so a run keeps
 * the kind that it began with; one that does not say has numbers. */
#define KEY_NAMES "refract.client_names"

#define FINGERPRINTS_FORMAT 1

static bool has_clients_data(const run *r, const options *o)
{
    return r->partition && o->data;
}

/* ---- Names --------------------------------------------------------------- */

/* Whether each client is one owner, whose name a device could have. */
static bool clients_are_owners(const workbench *w)
{
    const options *o = &w->options;
    bool are = o->command != SERVE && o->partition.kind == RF_NATURAL &&
               w->train->clients.count == o->settings.clients;
    for (size_t i = 0; are && i < o->settings.clients; i++)
        are =
            rf_name_check(w->train->clients.items[i], &(rf_error){0}) == RF_OK;
    return are;
}

static rf_status name_clients(run *r, workbench *w, rf_error *err)
{
    const char *recorded = rf_model_get(w->model, KEY_NAMES);
    bool had_owners = recorded && strcmp(recorded, "owners") == 0,
         by_owner = has_clients_data(r, &w->options) &&
                    (had_owners || !r->has_model) && clients_are_owners(w);
    if (by_owner != had_owners)
        RF_TRY(rf_model_set(w->model, KEY_NAMES,
                            by_owner ? "owners" : "numbers", err));
    return by_owner ? rf_strings_add_all(&r->owners, &w->train->clients, err)
                    : RF_OK;
}

client_name run_client_name(const run *r, size_t client)
{
    client_name name;
    if (r->owners.count)
        snprintf(name.text, sizeof name.text, "%s", r->owners.items[client]);
    else
        snprintf(name.text, sizeof name.text, "client-%zu", client);
    return name;
}

/* ---- Fingerprints -------------------------------------------------------- */

static uint32_t partition_fingerprint(const run *r, const options *o)
{
    uLong crc = 0;
    size_t clients = o->command == SERVE ? 1 : o->settings.clients;
    for (size_t c = 0; c < clients; c++) {
        rf_examples own = rf_partition_client(r->partition, c);
        client_name name = run_client_name(r, c);
        crc = crc32_z(crc, (const Bytef *)name.text, strlen(name.text) + 1);
        for (size_t i = 0; i < own.count; i++) {
            uint32_t index = (uint32_t)rf_examples_at(&own, i);
            crc = crc32_z(crc, (const Bytef *)&index, sizeof index);
        }
    }
    return (uint32_t)crc;
}

/* Either may be NULL, if the run has not recorded it. */
static rf_status compare(const run *r, const options *o, const char *data,
                         const char *partition, rf_error *err)
{
    const char *flaw =
        data && strcmp(data, r->data_fingerprint.text) != 0
            ? "is not the data that the run began with"
        : partition && strcmp(partition, r->partition_fingerprint.text) != 0
            ? "does not give its examples the owners that the run began with"
            : NULL;
    return flaw ? rf_fail(err, RF_EINVAL,
                          "%s %s; start a new run from this one with --init",
                          o->data, flaw)
                : RF_OK;
}

static rf_status compare_private(const run *r, const options *o, rf_error *err)
{
    rf_path path;
    RF_TRY(rf_path_join(&path, r->folder.text, RF_FINGERPRINTS_FILE, err));
    if (!rf_path_exists(path.text))
        return RF_OK;
    json_t *stored = rf_json_of_file(path.text);
    rf_status st =
        rf_json_integer_at(stored, "format") == FINGERPRINTS_FORMAT
            ? compare(r, o, rf_json_string_at(stored, "data"),
                      rf_json_string_at(stored, "partition"), err)
            : rf_fail(err, RF_EINVAL,
                      "%s is damaged, or of a later Refract; remove it to "
                      "resume without checking the data",
                      path.text);
    json_decref(stored);
    return st;
}

rf_status run_identify_clients(run *r, workbench *w, rf_error *err)
{
    const options *o = &w->options;
    RF_TRY(name_clients(r, w, err));
    if (!has_clients_data(r, o))
        return RF_OK;
    r->data_fingerprint = rf_decimal_of(rf_dataset_fingerprint(w->train));
    r->partition_fingerprint = rf_decimal_of(partition_fingerprint(r, o));
    if (rf_settings_private(&o->settings))
        return r->has_model ? compare_private(r, o, err) : RF_OK;
    if (r->has_model)
        RF_TRY(compare(r, o, rf_model_get(w->model, KEY_DATA),
                       rf_model_get(w->model, KEY_PARTITION), err));
    RF_TRY(rf_model_set(w->model, KEY_DATA, r->data_fingerprint.text, err));
    return rf_model_set(w->model, KEY_PARTITION, r->partition_fingerprint.text,
                        err);
}

/* In the model, which may be published, they would show whether any one client
 * is there. */
rf_status run_store_private_fingerprints(const run *r, const options *o,
                                         rf_error *err)
{
    if (!rf_settings_private(&o->settings) || !has_clients_data(r, o))
        return RF_OK;
    rf_path path;
    RF_TRY(rf_path_join(&path, r->folder.text, RF_FINGERPRINTS_FILE, err));
    char *text = rf_json_finish(json_pack(
        "{si ss ss}", "format", FINGERPRINTS_FORMAT, "data",
        r->data_fingerprint.text, "partition", r->partition_fingerprint.text));
    rf_status st = text ? rf_file_replace_private(path.text, text, err)
                        : rf_fail_nomem(err);
    free(text);
    return st;
}
