/* The clients that have joined a run, and the choice of a round's members. */
#ifndef RF_SERVER_ROSTER_H
#define RF_SERVER_ROSTER_H

#include "core/plan.h"
#include "core/random.h"

/* Start it zeroed. */
typedef struct {
    void *by_name; /* a tsearch tree */
    size_t count, present;
} rf_roster;

/* Adds the member, or if its name is known replaces its capacity and id. Either
 * way it is present. Unless NULL, `name` gets a copy of its name that lasts as
 * long as the roster, as those that a pick gives do. */
rf_status rf_roster_enrol(const char **name, rf_roster *roster,
                          rf_member member, size_t client, rf_error *err);

/* It is not picked until it enrols again. */
void rf_roster_excuse(rf_roster *roster, const char *name);
void rf_roster_clear(rf_roster *roster);

typedef struct {
    rf_member *members;
    size_t *clients;
    bool *spare;
} rf_picks;

/* Picks `count` of those present uniformly. Then each capacity class gets spare
 * members, as far as it has any, up to `over_select` times its number. All come
 * in the order of their names, whatever the order of joining; it returns how
 * many they are. */
size_t rf_roster_pick(rf_picks out, const rf_roster *roster, size_t count,
                      double over_select, rf_random random);

/* The most that such a pick can give. */
size_t rf_roster_seats(size_t count, double over_select);

#endif
