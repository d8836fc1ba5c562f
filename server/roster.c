#include "server/roster.h"

#include <assert.h>
#include <math.h>
#include <search.h>
#include <string.h>

#include "aggregation/noise.h"
#include "core/memory.h"

typedef struct {
    rf_member member;
    size_t client;
    rf_mark mark;
    bool revoked, present, admitted, picked;
    char name[];
} entry;

static int by_name(const void *a, const void *b)
{
    return strcmp(((const entry *)a)->member.name,
                  ((const entry *)b)->member.name);
}

static entry *find(const rf_roster *roster, const char *name)
{
    entry **found =
        tfind(&(entry){.member.name = name}, &roster->by_name, by_name);
    return found ? *found : NULL;
}

static entry *insert(rf_roster *roster, const char *name)
{
    size_t size = strlen(name) + 1;
    entry *e = rf_calloc(sizeof *e + size, 1);
    if (!e)
        return NULL;
    e->member.name = memcpy(e->name, name, size);
    if (!tsearch(e, &roster->by_name, by_name)) {
        free(e);
        return NULL;
    }
    roster->count++;
    return e;
}

rf_status rf_roster_enrol(const char **name, rf_roster *roster,
                          rf_member member, size_t client, rf_error *err)
{
    if (member.keep < 1 || member.keep > RF_KEEP_ALL)
        return rf_fail(err, RF_EINVAL, "client '%s' has a keep ratio of %g",
                       member.name, rf_keep_ratio(member.keep));
    entry *e = find(roster, member.name);
    if (!e)
        e = insert(roster, member.name);
    if (!e)
        return rf_fail_nomem(err);
    roster->present += !e->present;
    roster->revoked -= e->revoked;
    e->present = true;
    e->revoked = false;
    e->member.keep = member.keep;
    e->client = client;
    if (name)
        *name = e->name;
    return RF_OK;
}

void rf_roster_excuse(rf_roster *roster, const char *name)
{
    entry *e = find(roster, name);
    if (e && e->present) {
        e->present = false;
        roster->present--;
    }
}

void rf_roster_revoke(rf_roster *roster, const char *name)
{
    rf_roster_excuse(roster, name);
    entry *e = find(roster, name);
    if (e && !e->revoked) {
        e->revoked = true;
        roster->revoked++;
    }
}

void rf_roster_clear(rf_roster *roster)
{
    tdestroy(roster->by_name, free);
    *roster = (rf_roster){0};
}

rf_mark *rf_roster_mark(const rf_roster *roster, const char *name)
{
    entry *e = find(roster, name);
    return e ? &e->mark : NULL;
}

/* The entry, when a walk passes it in order. */
static entry *passed(const void *node, VISIT visit)
{
    return visit == postorder || visit == leaf ? *(entry *const *)node : NULL;
}

typedef struct {
    uint64_t round;
    size_t count;
} admission;

static void admit(const void *node, VISIT visit, void *context)
{
    admission *a = context;
    entry *e = passed(node, visit);
    if (e)
        a->count += e->admitted = e->present && e->mark.aside_until < a->round;
}

size_t rf_roster_admit(rf_roster *roster, uint64_t round)
{
    admission a = {round};
    twalk_r(roster->by_name, admit, &a);
    return roster->admitted = a.count;
}

/* Selection sampling: each in turn is taken with chance wanted / left. */
typedef struct {
    size_t wanted, left;
} draw;

static bool takes(draw *d, rf_random *random)
{
    bool taken = rf_random_below(random, d->left--) < d->wanted;
    d->wanted -= taken;
    return taken;
}

typedef struct {
    rf_picks out;
    size_t count;
    rf_random random;
    draw all, spares[RF_KEEP_ALL + 1];
    double rate; /* of a toss */
} picker;

static entry *visited(const void *node, VISIT visit)
{
    entry *e = passed(node, visit);
    return e && e->admitted ? e : NULL;
}

static void seat(picker *p, const entry *e, bool spare)
{
    p->out.members[p->count] = e->member;
    p->out.clients[p->count] = e->client;
    p->out.spare[p->count++] = spare;
}

static void mark_members(const void *node, VISIT visit, void *context)
{
    picker *p = context;
    entry *e = visited(node, visit);
    if (!e)
        return;
    e->picked = takes(&p->all, &p->random);
    p->spares[e->member.keep].wanted += e->picked;
    p->spares[e->member.keep].left += !e->picked;
}

static void list_with_spares(const void *node, VISIT visit, void *context)
{
    picker *p = context;
    const entry *e = visited(node, visit);
    if (e && (e->picked || takes(&p->spares[e->member.keep], &p->random)))
        seat(p, e, !e->picked);
}

static void list_by_toss(const void *node, VISIT visit, void *context)
{
    picker *p = context;
    const entry *e = visited(node, visit);
    if (e && rf_secret_toss(p->rate))
        seat(p, e, false);
}

size_t rf_roster_toss(rf_picks out, const rf_roster *roster, double rate)
{
    picker p = {.out = out, .rate = rate};
    twalk_r(roster->by_name, list_by_toss, &p);
    return p.count;
}

/* The margin keeps 10 * 1.1 from rounding up to 12. */
static size_t spares_for(size_t count, double over_select)
{
    return (size_t)ceil(fmax(0, (double)count * (over_select - 1) - 1e-6));
}

size_t rf_roster_seats(size_t count, double over_select)
{
    size_t classes = over_select > 1 ? rf_min(count, RF_KEEP_ALL) : 0;
    return count + spares_for(count, over_select) + classes;
}

size_t rf_roster_pick(rf_picks out, const rf_roster *roster, size_t count,
                      double over_select, rf_random random)
{
    assert(count <= roster->admitted);
    picker p = {.out = out, .random = random, .all = {count, roster->admitted}};
    twalk_r(roster->by_name, mark_members, &p);
    for (size_t keep = 0; keep <= RF_KEEP_ALL; keep++)
        p.spares[keep].wanted = spares_for(p.spares[keep].wanted, over_select);
    twalk_r(roster->by_name, list_with_spares, &p);
    return p.count;
}
