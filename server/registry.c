#include "server/registry.h"

#include <search.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "core/memory.h"

/* The trees hold pointers to strings: a device's name or credential, or an
 * invitation of its own. */
static int compare_texts(const void *a, const void *b)
{
    return strcmp(a, b);
}

static char *look_up(void *const *tree, const char *text)
{
    char **found = tfind(text, tree, compare_texts);
    return found ? *found : NULL;
}

static rf_device *device_of(char *field, size_t offset)
{
    return field ? (rf_device *)(field - offset) : NULL;
}

static rf_device *named(const rf_registry *r, const char *name)
{
    return device_of(look_up(&r->by_name, name),
                     offsetof(rf_device, claim.name));
}

size_t rf_registry_active(const rf_registry *registry)
{
    size_t count = 0;
    for (size_t i = 0; i < registry->count; i++)
        count += !registry->devices[i]->revoked;
    return count;
}

const rf_device *rf_registry_named(const rf_registry *registry,
                                   const char *name)
{
    return named(registry, name);
}

const rf_device *rf_registry_holder(const rf_registry *registry,
                                    const rf_digest *credential)
{
    return device_of(look_up(&registry->by_credential, credential->text),
                     offsetof(rf_device, claim.credential.text));
}

bool rf_registry_invites(const rf_registry *registry,
                         const rf_digest *invitation)
{
    return look_up(&registry->invitations, invitation->text) != NULL;
}

rf_admission rf_registry_judge(const rf_registry *registry,
                               const rf_claim *claim,
                               const rf_digest *invitation)
{
    const rf_device *namesake = named(registry, claim->name),
                    *holder = rf_registry_holder(registry, &claim->credential);
    if (holder && holder != namesake)
        return RF_CREDENTIAL_TAKEN;
    if (holder && !holder->revoked) {
        const rf_claim *was = &holder->claim;
        return was->keep == claim->keep && was->evaluates == claim->evaluates &&
                       was->holds_out == claim->holds_out
                   ? RF_ADMITTED
                   : RF_ADMISSIBLE;
    }
    if (namesake && !namesake->revoked)
        return RF_NAME_TAKEN;
    if (invitation)
        return rf_registry_invites(registry, invitation) ? RF_ADMISSIBLE
                                                         : RF_INVITATION_USED;
    return namesake ? RF_REVOKED : RF_ADMISSIBLE;
}

/* ---- Replaying ----------------------------------------------------------- */

static rf_status tell(const rf_registry *r, const rf_device *device,
                      rf_error *err)
{
    return r->changed ? r->changed(device, r->context, err) : RF_OK;
}

static bool copy_text(char *out, size_t size, const json_t *record,
                      const char *key)
{
    const char *text = json_string_value(json_object_get(record, key));
    return text && (size_t)snprintf(out, size, "%s", text) < size;
}

static rf_device *add_device(rf_registry *r, const rf_claim *claim)
{
    rf_device **devices = rf_grow(r->devices, r->count, sizeof(rf_device *));
    if (!devices)
        return NULL;
    r->devices = devices;
    rf_device *device = rf_malloc(1, sizeof *device);
    if (!device)
        return NULL;
    *device = (rf_device){*claim, r->count};
    r->devices[r->count++] = device;
    return tsearch(device->claim.name, &r->by_name, compare_texts) ? device
                                                                   : NULL;
}

static rf_status replay_join(rf_registry *r, const json_t *record,
                             rf_error *err)
{
    json_int_t keep = rf_json_integer_at(record, "keep");
    rf_claim claim = {
        .keep = (rf_keep)keep,
        .evaluates = json_is_true(json_object_get(record, "evaluates")),
        .holds_out = json_is_true(json_object_get(record, "holds_out")),
    };
    rf_digest invitation;
    bool invited = copy_text(invitation.text, sizeof invitation.text, record,
                             "invitation");
    if (keep < 1 || keep > RF_KEEP_ALL ||
        !copy_text(claim.name, sizeof claim.name, record, "name") ||
        !copy_text(claim.credential.text, sizeof claim.credential.text, record,
                   "credential") ||
        rf_registry_judge(r, &claim, invited ? &invitation : NULL) !=
            RF_ADMISSIBLE)
        return RF_OK;

    char *used = invited ? look_up(&r->invitations, invitation.text) : NULL;
    if (used)
        tdelete(used, &r->invitations, compare_texts);
    free(used);
    rf_device *device = named(r, claim.name);
    if (device)
        tdelete(device->claim.credential.text, &r->by_credential,
                compare_texts);
    else if (!(device = add_device(r, &claim)))
        return rf_fail_nomem(err);
    device->claim = claim;
    device->revoked = false;
    if (!tsearch(device->claim.credential.text, &r->by_credential,
                 compare_texts))
        return rf_fail_nomem(err);
    return tell(r, device, err);
}

static rf_status replay_invite(rf_registry *r, const json_t *record,
                               rf_error *err)
{
    const char *digest =
        json_string_value(json_object_get(record, "invitation"));
    if (!digest || look_up(&r->invitations, digest))
        return RF_OK;
    char *copy = rf_strdup(digest);
    if (copy && tsearch(copy, &r->invitations, compare_texts))
        return RF_OK;
    free(copy);
    return rf_fail_nomem(err);
}

static rf_status replay(const json_t *record, void *context, rf_error *err)
{
    rf_registry *r = context;
    if (rf_json_integer_at(record, "format") > RF_DEVICES_FORMAT)
        return rf_fail(err, RF_EINVAL,
                       "this Refract reads it up to format %d; upgrade Refract",
                       RF_DEVICES_FORMAT);
    const char *event = json_string_value(json_object_get(record, "event"));
    const char *name = json_string_value(json_object_get(record, "name"));
    rf_device *device = name ? named(r, name) : NULL;
    if (!event)
        return RF_OK;
    if (strcmp(event, "join") == 0)
        return replay_join(r, record, err);
    if (strcmp(event, "invite") == 0)
        return replay_invite(r, record, err);
    if (strcmp(event, "revoke") == 0 && device) {
        device->revoked = true;
        return tell(r, device, err);
    }
    if (strcmp(event, "leave") == 0) {
        uint64_t round = (uint64_t)rf_json_integer_at(record, "round");
        if (device)
            device->left_after = round;
        for (size_t i = 0; !name && i < r->count; i++)
            r->devices[i]->left_after = round;
    }
    return RF_OK;
}

rf_status rf_registry_refresh(rf_registry *registry, rf_error *err)
{
    return rf_journal_follow(registry->journal, replay, registry, err);
}

rf_status rf_registry_open(rf_registry **out, const char *folder, rf_error *err)
{
    if (sodium_init() < 0)
        return rf_fail(err, RF_EIO, "libsodium would not start");
    rf_registry *r = rf_calloc(1, sizeof *r);
    if (!r)
        return rf_fail_nomem(err);
    rf_status st =
        rf_journal_open(&r->journal, folder, RF_DEVICES_FILE, true, err);
    if (st == RF_OK)
        st = rf_registry_refresh(r, err);
    if (st != RF_OK) {
        rf_registry_close(r);
        return st;
    }
    *out = r;
    return RF_OK;
}

static void leave_alone(void *text)
{
}

void rf_registry_close(rf_registry *registry)
{
    if (!registry)
        return;
    tdestroy(registry->by_name, leave_alone);
    tdestroy(registry->by_credential, leave_alone);
    tdestroy(registry->invitations, free);
    for (size_t i = 0; i < registry->count; i++)
        free(registry->devices[i]);
    free(registry->devices);
    rf_journal_close(registry->journal);
    free(registry);
}

/* ---- Appending ----------------------------------------------------------- */

/* Takes `details` over. */
static rf_status append(const rf_registry *r, const char *event,
                        json_t *details, rf_error *err)
{
    json_t *record = json_pack("{si ss sI}", "format", RF_DEVICES_FORMAT,
                               "event", event, "time", (json_int_t)time(NULL));
    if (json_object_update_new(record, details) == 0)
        return rf_journal_append(r->journal, record,
                                 strcmp(event, "leave") != 0, err);
    json_decref(record);
    return rf_fail_nomem(err);
}

rf_status rf_registry_join(const rf_registry *registry, const rf_claim *claim,
                           const rf_digest *invitation, rf_error *err)
{
    return append(registry, "join",
                  json_pack("{ss ss si sb sb ss*}", "name", claim->name,
                            "credential", claim->credential.text, "keep",
                            (int)claim->keep, "evaluates", claim->evaluates,
                            "holds_out", claim->holds_out, "invitation",
                            invitation ? invitation->text : NULL),
                  err);
}

rf_status rf_registry_invite(const rf_registry *registry,
                             const rf_digest *invitation, rf_error *err)
{
    return append(registry, "invite",
                  json_pack("{ss}", "invitation", invitation->text), err);
}

rf_status rf_registry_revoke(const rf_registry *registry, const char *name,
                             rf_error *err)
{
    return append(registry, "revoke", json_pack("{ss}", "name", name), err);
}

rf_status rf_registry_leave(const rf_registry *registry, const char *name,
                            uint64_t round, rf_error *err)
{
    return append(
        registry, "leave",
        json_pack("{ss* sI}", "name", name, "round", (json_int_t)round), err);
}
