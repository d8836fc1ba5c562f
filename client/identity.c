#include "client/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>
#include <xxhash.h>

#include "client/config.h"

#define FILE_NAME "identity.yaml"

/* It only has to tell tokens apart, and 64 bits cannot give away 256. */
static rf_task_label hash_of(const char *token)
{
    return rf_task_label_of(XXH3_64bits(token, strlen(token)));
}

bool rf_identity_has_new_token(const rf_identity *identity)
{
    return identity->token && strcmp(hash_of(identity->token).text,
                                     identity->token_hash.text) != 0;
}

static rf_status store(const rf_identity *id, rf_error *err)
{
    if (!id->folder)
        return RF_OK;
    rf_path path;
    RF_TRY(rf_path_join(&path, id->folder, FILE_NAME, err));
    rf_text text = {0};
    rf_text_append(&text, "format: 1\nname: ");
    rf_yaml_append_scalar(&text, id->name);
    rf_text_append(&text, "\nserver: ");
    rf_yaml_append_scalar(&text, id->url);
    rf_text_append(&text, "\ntoken_hash: \"%s\"\ncredential: \"%s\"\n",
                   id->token_hash.text, id->credential.text);
    if (id->pending)
        rf_text_append(&text, "pending: true\n");
    char *card = rf_text_finish(&text);
    rf_status st = card ? rf_file_replace_private(path.text, card, err)
                        : rf_fail_nomem(err);
    free(card);
    return st;
}

static rf_status make(rf_identity *id, rf_error *err)
{
    RF_TRY(rf_name_check(id->name, err));
    if (!id->token)
        return rf_fail(err, RF_EINVAL,
                       "a token is needed, as this device has not yet joined");
    RF_TRY(rf_secret_make(&id->credential, err));
    id->token_hash = hash_of(id->token);
    id->pending = true;
    return store(id, err);
}

static rf_status adopt(rf_identity *id, const rf_yaml *card, rf_error *err)
{
    const char *name = rf_card_get(card, "name"),
               *url = rf_card_get(card, "server"),
               *credential = rf_card_get(card, "credential");
    uint64_t hash;
    if (!rf_secret_is_valid(credential) ||
        !rf_task_label_parse(&hash, rf_card_get(card, "token_hash")))
        return rf_fail(err, RF_EINVAL, "%s/" FILE_NAME " is damaged",
                       id->folder);
    memcpy(id->credential.text, credential, sizeof id->credential.text);
    id->token_hash = rf_task_label_of(hash);
    id->moved = strcmp(url, id->url) != 0;
    id->pending = rf_card_get(card, "pending") != NULL;

    if (strcmp(name, id->name) != 0)
        return rf_fail(err, RF_EINVAL,
                       "%s belongs to the device '%s', not to '%s'; give each "
                       "its own state folder",
                       id->folder, name, id->name);
    if (id->moved && (!id->token || rf_identity_has_new_token(id)))
        return rf_fail(err, RF_EINVAL,
                       "%s belongs to the server %s; for %s, give the token "
                       "that it joined with, or another state folder",
                       id->folder, url, id->url);
    return RF_OK;
}

static rf_status lock_folder(rf_identity *id, rf_error *err)
{
    rf_path path;
    RF_TRY(rf_folder_create(id->folder, err));
    RF_TRY(rf_path_join(&path, id->folder, "lock", err));
    id->lock = open(path.text, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (id->lock < 0)
        return rf_fail_errno(err, "open", path.text);
    if (flock(id->lock, LOCK_EX | LOCK_NB) == 0)
        return RF_OK;
    return errno == EWOULDBLOCK
               ? rf_fail(err, RF_EINVAL, "%s is in use by another client",
                         id->folder)
               : rf_fail_errno(err, "lock", path.text);
}

rf_status rf_identity_open(rf_identity *identity, rf_error *err)
{
    static const char *const keys[] = {"name", "server", "token_hash",
                                       "credential", NULL};
    if (!identity->folder)
        return make(identity, err);
    rf_path path;
    RF_TRY(lock_folder(identity, err));
    RF_TRY(rf_path_join(&path, identity->folder, FILE_NAME, err));
    rf_draft_sweep(path.text);
    if (!rf_path_exists(path.text))
        return make(identity, err);

    rf_yaml card = {0};
    rf_status st = rf_card_read(&card, path.text, keys, err);
    if (st == RF_OK)
        st = adopt(identity, &card, err);
    rf_yaml_clear(&card);
    return st;
}

void rf_identity_close(rf_identity *identity)
{
    if (identity->lock >= 0)
        close(identity->lock);
    explicit_bzero(&identity->credential, sizeof identity->credential);
}

rf_status rf_identity_confirm(rf_identity *identity, bool by_token,
                              rf_error *err)
{
    rf_identity next = *identity;
    if (by_token && rf_identity_has_new_token(identity))
        next.token_hash = hash_of(next.token);
    else if (!identity->moved && !identity->pending)
        return RF_OK;
    next.moved = next.pending = false;
    RF_TRY(store(&next, err));
    *identity = next;
    return RF_OK;
}
