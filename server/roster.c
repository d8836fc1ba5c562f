#include "server/roster.h"

#include <assert.h>
#include <search.h>
#include <string.h>

#include "core/memory.h"

typedef struct {
    rf_member member;
    size_t client;
    char name[];
} entry;

static int by_name(const void *a, const void *b)
{
    return strcmp(((const entry *)a)->name, ((const entry *)b)->name);
}

rf_status rf_roster_enrol(rf_roster *roster, rf_member member, size_t client,
                          rf_error *err)
{
    if (member.keep < 1 || member.keep > RF_KEEP_ALL)
        return rf_fail(err, RF_EINVAL, "client '%s' has a keep ratio of %g",
                       member.name, rf_keep_ratio(member.keep));
    size_t size = strlen(member.name) + 1;
    entry *fresh = rf_malloc(sizeof *fresh + size, 1);
    if (!fresh)
        return rf_fail_nomem(err);
    memcpy(fresh->name, member.name, size);

    entry **found = tsearch(fresh, &roster->by_name, by_name);
    if (found && *found == fresh)
        roster->count++;
    else
        free(fresh);
    if (!found)
        return rf_fail_nomem(err);
    (*found)->member = (rf_member){(*found)->name, member.keep};
    (*found)->client = client;
    return RF_OK;
}

void rf_roster_clear(rf_roster *roster)
{
    tdestroy(roster->by_name, free);
    *roster = (rf_roster){0};
}

typedef struct {
    rf_member *members;
    size_t *clients;
    size_t wanted, left;
    rf_random random;
} picker;

/* Selection sampling: each in turn is taken with chance wanted / left. */
static void consider(const void *node, VISIT visit, void *context)
{
    picker *p = context;
    if ((visit != postorder && visit != leaf) ||
        rf_random_below(&p->random, p->left--) >= p->wanted)
        return;
    const entry *e = *(const entry *const *)node;
    *p->members++ = e->member;
    *p->clients++ = e->client;
    p->wanted--;
}

void rf_roster_pick(rf_member *members, size_t *clients,
                    const rf_roster *roster, size_t count, rf_random random)
{
    assert(count <= roster->count);
    twalk_r(roster->by_name, consider,
            &(picker){members, clients, count, roster->count, random});
}
