#include "server/registry.h"

#include <search.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "core/memory.h"

/* For an invitation whose record states no expiry, from when it was issued. */
#define UNSTATED_LIFETIME_S (7 * 24 * 3600)

typedef struct {
    rf_digest digest;
    uint64_t issued_at; /* the number of its record */
    json_int_t expires; /* in seconds since 1970 */
    bool states_expiry;
} unused_invitation;

/* The trees hold pointers to strings: a device's name or credential, or the
 * digest that begins an invitation. */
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

static unused_invitation *find_invitation(const rf_registry *r,
                                          const rf_digest *digest)
{
    return (void *)look_up(&r->invitations, digest->text);
}

bool rf_registry_invites(const rf_registry *registry,
                         const rf_digest *invitation)
{
    const unused_invitation *found = find_invitation(registry, invitation);
    return found && time(NULL) < found->expires;
}

/* A replay must come out the same at any time, so it ignores expiry. It also
 * keeps a past join by an invitation that states none, which was accepted
 * whenever that had been issued. */
static rf_admission judge(const rf_registry *registry, const rf_claim *claim,
                          const rf_digest *invitation, bool replaying)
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
    if (!invitation)
        return namesake ? RF_REVOKED : RF_ADMISSIBLE;
    const unused_invitation *found = find_invitation(registry, invitation);
    if (!found || !(replaying || rf_registry_invites(registry, invitation)))
        return RF_INVITATION_USED;
    bool readmits = !namesake || found->issued_at > namesake->revoked_at ||
                    (replaying && !found->states_expiry);
    return readmits ? RF_ADMISSIBLE : RF_REVOKED;
}

rf_admission rf_registry_judge(const rf_registry *registry,
                               const rf_claim *claim,
                               const rf_digest *invitation)
{
    return judge(registry, claim, invitation, false);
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
        judge(r, &claim, invited ? &invitation : NULL, true) != RF_ADMISSIBLE)
        return RF_OK;

    unused_invitation *used = invited ? find_invitation(r, &invitation) : NULL;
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
    device->revoked = device->absent = false;
    if (!tsearch(device->claim.credential.text, &r->by_credential,
                 compare_texts))
        return rf_fail_nomem(err);
    return tell(r, device, err);
}

static rf_status replay_invite(rf_registry *r, const json_t *record,
                               rf_error *err)
{
    const json_t *expires = json_object_get(record, "expires");
    unused_invitation read = {
        .issued_at = r->records,
        .expires = json_integer_value(expires),
        .states_expiry = expires != NULL,
    };
    if (!copy_text(read.digest.text, sizeof read.digest.text, record,
                   "invitation") ||
        find_invitation(r, &read.digest) ||
        (!expires &&
         __builtin_add_overflow(rf_json_integer_at(record, "time"),
                                UNSTATED_LIFETIME_S, &read.expires)))
        return RF_OK;
    unused_invitation *kept = rf_malloc(1, sizeof *kept);
    if (!kept)
        return rf_fail_nomem(err);
    *kept = read;
    if (tsearch(kept, &r->invitations, compare_texts))
        return RF_OK;
    free(kept);
    return rf_fail_nomem(err);
}

static rf_status replay_names(rf_registry *r, const json_t *record,
                              rf_error *err)
{
    for (rf_name_kind kind = 0; kind < RF_NAME_KINDS; kind++) {
        rf_strings *list = &r->names.of[kind];
        const json_t *array = json_object_get(record, rf_name_kinds[kind]);
        size_t count = list->count ? 0 : json_array_size(array);
        for (size_t i = 0; i < count; i++) {
            const char *name = json_string_value(json_array_get(array, i));
            RF_TRY(rf_strings_add(list, name ? name : "", err));
        }
    }
    return RF_OK;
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
    r->records++;
    if (!event)
        return RF_OK;
    if (strcmp(event, "join") == 0)
        return replay_join(r, record, err);
    if (strcmp(event, "invite") == 0)
        return replay_invite(r, record, err);
    if (strcmp(event, "names") == 0)
        return replay_names(r, record, err);
    if (strcmp(event, "presence") == 0 && device)
        device->absent = json_is_true(json_object_get(record, "absent"));
    if (strcmp(event, "revoke") == 0 && device) {
        device->revoked = true;
        device->revoked_at = r->records;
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
    rf_names_clear(&registry->names);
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
    bool durable =
        strcmp(event, "leave") != 0 && strcmp(event, "presence") != 0;
    if (json_object_update_new(record, details) == 0)
        return rf_journal_append(r->journal, record, durable, err);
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
                             const rf_digest *invitation, time_t expires,
                             rf_error *err)
{
    return append(registry, "invite",
                  json_pack("{ss sI}", "invitation", invitation->text,
                            "expires", (json_int_t)expires),
                  err);
}

rf_status rf_registry_name(const rf_registry *registry, rf_name_kind kind,
                           const uint64_t *hashes, size_t count, rf_error *err)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        list = rf_json_append(list,
                              json_string(rf_hashed_name_of(hashes[i]).text));
    return append(registry, "names",
                  json_pack("{so}", rf_name_kinds[kind], list), err);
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

rf_status rf_registry_set_absent(const rf_registry *registry, const char *name,
                                 bool absent, rf_error *err)
{
    return append(registry, "presence",
                  json_pack("{ss sb}", "name", name, "absent", absent), err);
}
