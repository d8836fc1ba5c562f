#include "certify/search.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "core/memory.h"

#define BROODS ((size_t)24) /* in a batch */

/* While open domains take more than this, the newest go first, which stops
 * their number from growing. */
#define MOST_OPEN_BYTES ((size_t)1 << 30)

typedef struct {
    double key;
    uint64_t number;
    size_t owner;
    void *domain; /* NULL on other ranks */
} entry;

typedef struct {
    rf_fate fates[2 * RF_MOST_PARENTS]; /* an rf_lead follows */
} report;

typedef struct {
    rf_inquiry *q;
    const rf_branching *how;
    const rf_team *team;
    entry *heap;
    size_t open, room;
    uint64_t numbered;
    bool stuck;

    size_t turn, taken, in_brood; /* of the batch in hand */
    void *parents[BROODS * RF_MOST_PARENTS],
        *children[2 * BROODS * RF_MOST_PARENTS];
    char *reports;
    size_t report_bytes;
} searcher;

/* ---- The heap ------------------------------------------------------------ */

static bool precedes(const entry *a, const entry *b)
{
    return a->key != b->key ? a->key < b->key : a->number > b->number;
}

/* Takes the domain over. */
static rf_status push(searcher *s, double bound, size_t owner, void **domain,
                      rf_error *err)
{
    if (s->open == s->room) {
        entry *heap = rf_grow(s->heap, s->room, sizeof *heap);
        if (!heap)
            return rf_fail_nomem(err);
        s->heap = heap;
        s->room++;
    }
    bool crowded = s->open * (s->how->bytes + sizeof(entry)) > MOST_OPEN_BYTES;
    entry e = {crowded ? -INFINITY : bound, s->numbered++, owner, *domain};
    size_t at = s->open++;
    for (; at > 0 && precedes(&e, &s->heap[(at - 1) / 2]); at = (at - 1) / 2)
        s->heap[at] = s->heap[(at - 1) / 2];
    s->heap[at] = e;
    *domain = NULL;
    return RF_OK;
}

static entry pop(searcher *s)
{
    entry first = s->heap[0], last = s->heap[--s->open];
    size_t at = 0;
    for (size_t child = 1; child < s->open; at = child, child = 2 * at + 1) {
        child += child + 1 < s->open &&
                 precedes(&s->heap[child + 1], &s->heap[child]);
        if (!precedes(&s->heap[child], &last))
            break;
        s->heap[at] = s->heap[child];
    }
    s->heap[at] = last;
    return first;
}

/* ---- A batch ------------------------------------------------------------- */

static size_t owner_of(const searcher *s, size_t parent)
{
    return rf_team_owner(s->team, s->turn, parent / s->in_brood);
}

static report *report_of(const searcher *s, size_t brood)
{
    return (report *)(s->reports + brood * s->report_bytes);
}

static rf_status deal(searcher *s, rf_error *err)
{
    const rf_collectives *ranks = s->team->ranks;
    size_t count = rf_min(s->open, BROODS * s->how->parents);
    s->in_brood = rf_ceil_div(count, BROODS);
    for (s->taken = 0; s->taken < count;) {
        entry e = pop(s);
        size_t i = s->taken++, to = owner_of(s, i);
        s->parents[i] = e.domain;
        if (to == ranks->rank) {
            s->parents[i] = e.domain ? e.domain : rf_malloc(1, s->how->bytes);
            s->children[2 * i] = rf_calloc(1, s->how->bytes);
            s->children[2 * i + 1] = rf_calloc(1, s->how->bytes);
            if (!s->parents[i] || !s->children[2 * i] ||
                !s->children[2 * i + 1])
                return rf_fail_nomem(err);
        }
        RF_TRY(rf_ranks_move(ranks, s->parents[i], s->how->bytes, e.owner, to,
                             err));
    }
    return RF_OK;
}

static rf_status raise_brood(void *context, size_t brood, size_t worker,
                             rf_error *err)
{
    const searcher *s = context;
    size_t first = brood * s->in_brood;
    report *r = memset(report_of(s, brood), 0, s->report_bytes);
    return s->how->branch(
        &(rf_brood){rf_min(s->in_brood, s->taken - first), s->parents + first,
                    s->children + 2 * first, r->fates, (rf_lead *)(r + 1)},
        s->how->context, worker, err);
}

static rf_status run_batch(searcher *s, rf_error *err)
{
    RF_TRY(deal(s, err));
    assert(s->in_brood > 0);
    size_t broods = rf_ceil_div(s->taken, s->in_brood);
    RF_TRY(rf_team_run(s->team,
                       &(rf_blocks){broods, raise_brood, s, s->reports,
                                    s->report_bytes, s->turn},
                       err));
    s->q->ruling.domains += 2 * s->taken;
    for (size_t i = 0; i < 2 * s->taken; i++) {
        rf_fate fate =
            report_of(s, i / 2 / s->in_brood)->fates[i % (2 * s->in_brood)];
        s->stuck |= fate.state == RF_DOMAIN_STUCK;
        if (fate.state == RF_DOMAIN_OPEN)
            RF_TRY(
                push(s, fate.bound, owner_of(s, i / 2), &s->children[i], err));
    }
    for (size_t i = 0; i < broods; i++)
        RF_TRY(rf_lead_follow(s->q, (rf_lead *)(report_of(s, i) + 1), err));
    return RF_OK;
}

static void end_batch(searcher *s)
{
    for (size_t i = 0; i < s->taken; i++) {
        free(s->parents[i]);
        free(s->children[2 * i]);
        free(s->children[2 * i + 1]);
        s->parents[i] = s->children[2 * i] = s->children[2 * i + 1] = NULL;
    }
    s->turn++;
}

static rf_status plant(searcher *s, size_t index, rf_error *err)
{
    size_t owner = rf_team_owner(s->team, 0, index);
    void *domain = NULL;
    if (owner == s->team->ranks->rank) {
        domain = rf_calloc(1, s->how->bytes);
        if (!domain)
            return rf_fail_nomem(err);
        s->how->root(domain, index, s->how->context);
    }
    rf_status st = push(s, 0, owner, &domain, err);
    free(domain);
    return st;
}

static rf_status run(searcher *s, rf_error *err)
{
    rf_ruling *ruling = &s->q->ruling;
    for (size_t i = 0; i < s->how->roots; i++)
        RF_TRY(plant(s, i, err));
    while (s->open && ruling->answer != RF_SAT) {
        bool late;
        RF_TRY(rf_team_is_late(&late, s->team, s->q->deadline_s, err));
        if (late)
            return RF_OK;
        rf_status st = run_batch(s, err);
        end_batch(s);
        RF_TRY(st);
    }
    if (ruling->answer != RF_SAT && !s->stuck)
        ruling->answer = RF_UNSAT;
    return RF_OK;
}

rf_status rf_search(rf_inquiry *q, const rf_branching *how, rf_error *err)
{
    searcher s = {q, how, &q->verifier->team,
                  .report_bytes = sizeof(report) + rf_lead_bytes(q->verifier)};
    s.reports = rf_malloc(BROODS, s.report_bytes);
    rf_status st = s.reports ? run(&s, err) : rf_fail_nomem(err);
    for (size_t i = 0; i < s.open; i++)
        free(s.heap[i].domain);
    free(s.heap);
    free(s.reports);
    return st;
}
