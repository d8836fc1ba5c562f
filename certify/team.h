/* Who shares the work of a certificate. It comes in numbered blocks whose sizes
 * follow from the question alone, so no result depends on the team's size. */
#ifndef RF_CERTIFY_TEAM_H
#define RF_CERTIFY_TEAM_H

#include "backends/collectives.h"
#include "core/pool.h"

typedef enum {
    RF_SPLIT_ROWS, /* blocks are dealt out, and every rank has every weight */
    RF_SPLIT_FSDP, /* likewise, but it has a slice, and gathers a layer to use
                      it */
    RF_SPLIT_TP,   /* every rank does every block, on its own hidden units */
} rf_split;

extern const char *const rf_split_names[]; /* ends with NULL */

/* Every rank makes the same calls in the same order. */
typedef struct {
    const rf_collectives *ranks;
    rf_pool *pool; /* NULL but for RF_SPLIT_ROWS, as only one thread may talk */
    rf_split split;
    const atomic_bool *cancel; /* or NULL */

    /* Under RF_SPLIT_FSDP, a rank that has done its blocks calls this, which
     * serves its weights until the others have. */
    rf_status (*linger)(void *context, rf_error *err);
    void *context;
} rf_team;

typedef struct {
    size_t count;
    rf_job_fn *work;
    void *context;
    void *results; /* (count, bytes): each block fills in its own */
    size_t bytes;
    size_t turn; /* the rank of block 0, modulo their number */
} rf_blocks;

/* The rank that does a block; under RF_SPLIT_TP, this one. */
size_t rf_team_owner(const rf_team *team, size_t turn, size_t block);

/* Afterwards every rank has all the results. */
rf_status rf_team_run(const rf_team *team, const rf_blocks *blocks,
                      rf_error *err);

/* Whether any rank is past the deadline, or has been cancelled. */
rf_status rf_team_is_late(bool *out, const rf_team *team, double deadline_s,
                          rf_error *err);

#endif
