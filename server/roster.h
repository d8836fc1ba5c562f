/* The clients that have joined a run, and the choice of a round's members. */
#ifndef RF_SERVER_ROSTER_H
#define RF_SERVER_ROSTER_H

#include "core/plan.h"
#include "core/random.h"

/* Start it zeroed. */
typedef struct {
    void *by_name; /* a tsearch tree */
    size_t count;
} rf_roster;

/* Adds the member, or if its name is known replaces its capacity and id. */
rf_status rf_roster_enrol(rf_roster *roster, rf_member member, size_t client,
                          rf_error *err);
void rf_roster_clear(rf_roster *roster);

/* Picks `count` members uniformly, and gives them in the order of their names,
 * which last as long as the roster. The order of joining makes no difference.
 */
void rf_roster_pick(rf_member *members, size_t *clients,
                    const rf_roster *roster, size_t count, rf_random random);

#endif
