/* The devices of a served run, as the replay of devices.jsonl. The server and
 * the operator's commands all change it by appending, and where two claims
 * clash the earlier line wins. Secrets are in it only as hashes. */
#ifndef RF_SERVER_REGISTRY_H
#define RF_SERVER_REGISTRY_H

#include <time.h>

#include "core/keep.h"
#include "nn/names.h"
#include "server/journal.h"
#include "transport/protocol.h"
#include "transport/secret.h"

#define RF_DEVICES_FILE "devices.jsonl"
#define RF_DEVICES_FORMAT 1

/* What a device says of itself as it joins. */
typedef struct {
    char name[RF_MAX_NAME + 1];
    rf_digest credential;
    rf_keep keep; /* of its class */
    bool evaluates, holds_out;
} rf_claim;

typedef struct {
    rf_claim claim;
    size_t id; /* its place in the registry */
    bool revoked;
    uint64_t revoked_at; /* the number of the record that last revoked it */
    bool absent;         /* as last recorded; a join ends that */
    uint64_t left_after; /* the round after which it said goodbye, or 0 */
} rf_device;

typedef struct {
    rf_device **devices;
    size_t count;
    rf_names names; /* hashed; once a list is there, it never changes */

    /* If set, it hears of each device that a refresh admits or revokes. */
    rf_status (*changed)(const rf_device *device, void *context, rf_error *err);
    void *context;

    rf_journal *journal; /* private from here on */
    uint64_t records;
    void *by_name, *by_credential, *invitations;
} rf_registry;

rf_status rf_registry_open(rf_registry **out, const char *folder,
                           rf_error *err);
void rf_registry_close(rf_registry *registry);

/* Catches up with the file. Only this changes what is in memory. */
rf_status rf_registry_refresh(rf_registry *registry, rf_error *err);

/* The devices that are not revoked. */
size_t rf_registry_active(const rf_registry *registry);

/* NULL if there is none. */
const rf_device *rf_registry_named(const rf_registry *registry,
                                   const char *name);
const rf_device *rf_registry_holder(const rf_registry *registry,
                                    const rf_digest *credential);

/* Whether the invitation is unused, and has not expired. */
bool rf_registry_invites(const rf_registry *registry,
                         const rf_digest *invitation);

typedef enum {
    RF_ADMITTED, /* the registry says just this already */
    RF_ADMISSIBLE,
    RF_NAME_TAKEN,
    RF_CREDENTIAL_TAKEN,
    RF_REVOKED, /* only an invitation issued since lets that name back in */
    RF_INVITATION_USED, /* or expired */
} rf_admission;

/* `invitation` is NULL for a claim that comes with the join token. */
rf_admission rf_registry_judge(const rf_registry *registry,
                               const rf_claim *claim,
                               const rf_digest *invitation);

/* These append, and any thread may call them. All but the last two are durable
 * when they return; a leave without a name is everyone's. */
rf_status rf_registry_join(const rf_registry *registry, const rf_claim *claim,
                           const rf_digest *invitation, rf_error *err);
rf_status rf_registry_invite(const rf_registry *registry,
                             const rf_digest *invitation, time_t expires,
                             rf_error *err);
rf_status rf_registry_name(const rf_registry *registry, rf_name_kind kind,
                           const uint64_t *hashes, size_t count, rf_error *err);
rf_status rf_registry_revoke(const rf_registry *registry, const char *name,
                             rf_error *err);
rf_status rf_registry_leave(const rf_registry *registry, const char *name,
                            uint64_t round, rf_error *err);
rf_status rf_registry_set_absent(const rf_registry *registry, const char *name,
                                 bool absent, rf_error *err);

#endif
