/* spool/round: a size, a JSON head with the members, and then the plan's arrays
 * as they lie in memory, followed by their checksum. */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "core/memory.h"
#include "formats/json.h"
#include "server/spool.h"
#include "transport/protocol.h"

#define MAX_HEAD_BYTES ((uint64_t)1 << 30)

/* One description of the layout serves both directions. */
typedef struct {
    rf_draft *draft; /* NULL when reading */
    int fd;
    const char *path;
    uint64_t at, checksum;
} cursor;

static rf_status transfer(cursor *a, void *bytes, size_t count, rf_error *err)
{
    RF_TRY(a->draft ? rf_draft_write(a->draft, bytes, count, err)
                    : rf_read_at(bytes, a->fd, count, a->at, a->path, err));
    a->at += count;
    a->checksum = XXH3_64bits_withSeed(bytes, count, a->checksum);
    return RF_OK;
}

static rf_status damaged(const cursor *a, rf_error *err)
{
    return rf_fail(err, RF_EINVAL, "%s is damaged, or is not of this model",
                   a->path);
}

static rf_status transfer_layer(cursor *a, rf_plan *plan, size_t layer,
                                const rf_tensor *t, rf_error *err)
{
    rf_terms *terms = &plan->layers[layer].terms;
    uint64_t count = terms->count;
    RF_TRY(transfer(a, &count, sizeof count, err));
    if (count == 0)
        return RF_OK;
    if (!a->draft && (t->role != RF_ROLE_FACTOR || count > rf_tensor_side(t)))
        return damaged(a, err);
    if (!a->draft)
        RF_TRY(rf_terms_reserve(terms, t, (size_t)count, err));
    RF_TRY(transfer(a, terms->index, terms->count * sizeof *terms->index, err));
    RF_TRY(transfer(a, terms->u,
                    terms->count * rf_tensor_rows(t) * sizeof *terms->u, err));
    terms->v_at = a->at;
    RF_TRY(transfer(a, terms->v,
                    terms->count * rf_tensor_cols(t) * sizeof *terms->v, err));

    for (size_t seat = 0; seat < plan->client_count; seat++) {
        rf_draw *draw = &plan->layers[layer].draws[seat];
        if (plan->keeps[seat] == RF_KEEP_ALL)
            continue;
        uint64_t held = draw->count;
        RF_TRY(transfer(a, &held, sizeof held, err));
        if (held > count)
            return damaged(a, err);
        if (!a->draft)
            RF_TRY(rf_draw_reserve(draw, (size_t)held, err));
        RF_TRY(transfer(a, draw->slot, draw->count * sizeof *draw->slot, err));
        RF_TRY(
            transfer(a, draw->omega, draw->count * sizeof *draw->omega, err));
    }
    return RF_OK;
}

static rf_status transfer_plan(cursor *a, const rf_spool *spool, rf_error *err)
{
    for (size_t layer = 0; layer < spool->model->count; layer++) {
        if (a->draft && spool->supply)
            RF_TRY(spool->supply(spool->context, layer, err));
        RF_TRY(transfer_layer(a, spool->plan, layer,
                              &spool->model->tensors[layer], err));
        if (spool->supply) {
            free(spool->plan->layers[layer].terms.v);
            spool->plan->layers[layer].terms.v = NULL;
        }
    }
    uint64_t expected = a->checksum, stored = expected;
    RF_TRY(transfer(a, &stored, sizeof stored, err));
    return stored == expected ? RF_OK : damaged(a, err);
}

static char *describe(const rf_spool *spool, const rf_round *round)
{
    json_t *members = json_array();
    for (size_t seat = 0; seat < round->count; seat++)
        members = rf_json_append(members,
                                 json_pack("[sib]", round->members[seat].name,
                                           (int)round->members[seat].keep,
                                           round->spare[seat]));
    return rf_json_finish(
        json_pack("{si sI sI ss so}", "format", RF_SPOOL_FORMAT, "round",
                  (json_int_t)round->number, "attempt",
                  (json_int_t)round->attempt, "first_id",
                  rf_task_label_of(spool->first_id).text, "members", members));
}

static rf_status write_round(cursor *a, const rf_spool *spool,
                             const rf_round *round, rf_error *err)
{
    char *head = describe(spool, round);
    uint64_t size = head ? strlen(head) : 0;
    rf_status st =
        head ? transfer(a, &size, sizeof size, err) : rf_fail_nomem(err);
    if (st == RF_OK)
        st = transfer(a, head, (size_t)size, err);
    free(head);
    return st == RF_OK ? transfer_plan(a, spool, err) : st;
}

rf_status rf_spool_begin(rf_spool *spool, const rf_round *round, rf_error *err)
{
    rf_secret random;
    RF_TRY(rf_secret_make(&random, err));
    random.text[sizeof(rf_task_label) - 1] = 0;
    rf_task_label_parse(&spool->first_id, random.text);
    spool->first_id = spool->first_id / 2 + 1; /* no id is 0, and none wraps */

    rf_path path;
    rf_draft draft;
    RF_TRY(rf_path_join(&path, spool->folder.text, "round", err));
    RF_TRY(rf_draft_open(&draft, path.text, err));
    RF_TRY(rf_draft_close(
        &draft,
        write_round(&(cursor){.draft = &draft, .path = path.text}, spool, round,
                    err),
        err));
    return spool->supply ? rf_plan_attach(spool->plan, path.text, err) : RF_OK;
}

static rf_status read_members(rf_saved_round *saved, const json_t *list,
                              const cursor *a, rf_error *err)
{
    rf_round *r = &saved->round;
    r->count = json_array_size(list);
    r->members = rf_calloc(r->count, sizeof *r->members);
    r->clients = rf_calloc(r->count, sizeof *r->clients);
    r->spare = rf_calloc(r->count, sizeof *r->spare);
    if (!r->members || !r->clients || !r->spare)
        return rf_fail_nomem(err);
    for (size_t seat = 0; seat < r->count; seat++) {
        const char *name;
        int keep, spare;
        if (json_unpack(json_array_get(list, seat), "[sib]", &name, &keep,
                        &spare) != 0 ||
            keep < 1 || keep > (int)RF_KEEP_ALL)
            return damaged(a, err);
        RF_TRY(rf_strings_add(&saved->names, name, err));
        r->members[seat] = (rf_member){saved->names.items[seat], (rf_keep)keep};
        r->spare[seat] = spare;
    }
    return RF_OK;
}

static rf_status read_head(rf_saved_round *saved, rf_spool *spool, json_t *head,
                           const cursor *a, rf_error *err)
{
    if (rf_json_integer_at(head, "format") > RF_SPOOL_FORMAT)
        return rf_fail(err, RF_EIO, "%s is of a later format; upgrade Refract",
                       a->path);
    json_int_t number, attempt;
    const char *id;
    json_t *members;
    if (!head ||
        json_unpack(head, "{sI sI ss so}", "round", &number, "attempt",
                    &attempt, "first_id", &id, "members", &members) != 0 ||
        !rf_task_label_parse(&spool->first_id, id))
        return damaged(a, err);
    saved->round.number = (uint64_t)number;
    saved->round.attempt = (uint64_t)attempt;
    return read_members(saved, members, a, err);
}

static rf_status read_round(rf_saved_round *saved, rf_spool *spool, cursor *a,
                            rf_error *err)
{
    uint64_t size;
    RF_TRY(transfer(a, &size, sizeof size, err));
    if (size > MAX_HEAD_BYTES)
        return damaged(a, err);
    char *text = rf_malloc((size_t)size, 1);
    rf_status st =
        text ? transfer(a, text, (size_t)size, err) : rf_fail_nomem(err);
    json_t *head = NULL;
    if (st == RF_OK &&
        rf_json_load(&head, text, (size_t)size, err) == RF_ENOMEM)
        st = RF_ENOMEM;
    free(text);
    if (st == RF_OK)
        st = read_head(saved, spool, head, a, err);
    json_decref(head);
    RF_TRY(st);
    RF_TRY(rf_plan_create(&spool->plan, spool->model, saved->round.members,
                          saved->round.count, err));
    return transfer_plan(a, spool, err);
}

rf_status rf_spool_recover(rf_saved_round *saved, rf_spool *spool,
                           rf_error *err)
{
    rf_path path;
    RF_TRY(rf_path_join(&path, spool->folder.text, "round", err));
    if (!rf_path_exists(path.text))
        return RF_OK;
    cursor a = {.fd = open(path.text, O_RDONLY | O_CLOEXEC), .path = path.text};
    if (a.fd < 0) {
        (void)rf_fail_errno(err, "read", path.text);
        return RF_EIO;
    }
    rf_status st = read_round(saved, spool, &a, err);
    close(a.fd);
    return st == RF_OK && spool->supply
               ? rf_plan_attach(spool->plan, path.text, err)
               : st;
}

void rf_saved_round_clear(rf_saved_round *saved)
{
    free(saved->round.members);
    free(saved->round.clients);
    free(saved->round.spare);
    rf_strings_clear(&saved->names);
}
