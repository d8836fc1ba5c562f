#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/operator.h"

typedef struct {
    rf_registry *registry;
    json_t *list; /* in the registry's order, as the server's is */
} listing;

static rf_status add_score(const json_t *record, void *context, rf_error *err)
{
    const listing *l = context;
    const rf_device *device =
        rf_registry_named(l->registry, rf_json_string_at(record, "device"));
    json_t *score = device ? json_deep_copy(record) : NULL;
    json_object_del(score, "device");
    json_object_del(score, "keep");
    if (device && json_object_set_new(json_array_get(l->list, device->id),
                                      "score", score) != 0)
        return rf_fail_nomem(err);
    return RF_OK;
}

static rf_status list_from_folder(listing *l, const char *folder, rf_error *err)
{
    for (size_t i = 0; i < l->registry->count; i++) {
        const rf_device *d = l->registry->devices[i];
        l->list = rf_json_append(
            l->list, json_pack("{ss sf ss sn sn}", "name",
                               rf_name_defused(d->claim.name).text, "keep",
                               rf_keep_ratio(d->claim.keep), "state",
                               d->revoked      ? "revoked"
                               : d->left_after ? "finished"
                               : d->absent     ? "absent"
                                               : "joined",
                               "seen_seconds_ago", "score"));
    }
    if (!l->list)
        return rf_fail_nomem(err);
    return rf_journal_read(folder, RF_SCORES_FILE, add_score, l, err);
}

static rf_status list_devices(listing *l, const char *folder, rf_error *err)
{
    for (size_t got = RF_DEVICES_PER_PAGE; got == RF_DEVICES_PER_PAGE;) {
        char path[64];
        json_t *status;
        snprintf(path, sizeof path, "/v1/status?devices=%zu",
                 json_array_size(l->list));
        RF_TRY(operator_ask(&status, folder, path, err));
        if (!status) {
            json_array_clear(l->list);
            return list_from_folder(l, folder, err);
        }
        json_t *page = json_object_get(status, "devices");
        got = json_array_size(page);
        int failed = json_array_extend(l->list, page);
        json_decref(status);
        if (failed)
            return rf_fail_nomem(err);
    }
    return RF_OK;
}

static void tabulate(const json_t *list)
{
    console_row("", "%-6s %-9s %9s  %-38s %s", "keep", "state", "last seen",
                "score", "name");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *d = json_array_get(list, i);
        char seen[32] = "-";
        if (json_is_number(json_object_get(d, "seen_seconds_ago")))
            snprintf(seen, sizeof seen, "%.0f s",
                     rf_json_number_at(d, "seen_seconds_ago"));
        console_row("", "%-6g %-9s %9s  %-38s %s", rf_json_number_at(d, "keep"),
                    rf_json_string_at(d, "state"), seen,
                    score_describe(json_object_get(d, "score")).text,
                    rf_json_string_at(d, "name"));
        const json_t *refusal = json_object_get(d, "refusal");
        if (json_is_object(refusal))
            console_row("", "%6s %s in round %lld: %s", "",
                        rf_json_string_at(refusal, "reason"),
                        rf_json_integer_at(refusal, "round"),
                        rf_json_string_at(refusal, "detail"));
    }
}

/* A name with a direction mark also goes by the way that it is listed. */
static const rf_device *find_device(const rf_registry *registry,
                                    const char *name)
{
    const rf_device *found = rf_registry_named(registry, name);
    for (size_t i = 0; !found && i < registry->count; i++) {
        const rf_device *d = registry->devices[i];
        if (!d->revoked &&
            strcmp(rf_name_defused(d->claim.name).text, name) == 0)
            found = d;
    }
    return found;
}

static rf_status revoke_device(const rf_registry *registry, const options *o,
                               rf_error *err)
{
    const rf_device *device = find_device(registry, o->revoke);
    if (!device)
        return rf_fail(err, RF_EINVAL, "no device of %s is named '%s'",
                       o->checkpoint, o->revoke);
    RF_TRY(rf_registry_revoke(registry, device->claim.name, err));
    rf_shown_name name = rf_name_defused(device->claim.name);
    if (o->json)
        return console_json(json_pack("{ss}", "revoked", name.text), err);
    console_row("revoked", "%s", name.text);
    return RF_OK;
}

static rf_status show(listing *l, const options *o, rf_error *err)
{
    RF_TRY(list_devices(l, o->checkpoint, err));
    if (o->json)
        return console_json(json_pack("{sO}", "devices", l->list), err);
    tabulate(l->list);
    return RF_OK;
}

static rf_status run_devices(workbench *w, rf_error *err)
{
    const options *o = &w->options;
    RF_TRY(rf_contact_read(&(rf_contact){0}, o->checkpoint, err));
    listing l;
    RF_TRY(rf_registry_open(&l.registry, o->checkpoint, err));
    l.list = json_array();
    rf_status st =
        o->revoke ? revoke_device(l.registry, o, err) : show(&l, o, err);
    json_decref(l.list);
    rf_registry_close(l.registry);
    return st;
}

const command devices_command = {
    "devices",
    DEVICES,
    run_devices,
    "RUN",
    "list a served run's devices, or revoke one",
    "Each is shown with its class, its state and its latest score on its own "
    "held-out examples.",
    {"runs/c", "runs/c --revoke kitchen"},
};
