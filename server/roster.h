/* The clients that have joined a run, and the choice of a round's members. */
#ifndef RF_SERVER_ROSTER_H
#define RF_SERVER_ROSTER_H

#include "core/plan.h"
#include "core/random.h"

/* Start it zeroed. */
typedef struct {
    void *by_name; /* a tsearch tree */
    size_t count, revoked, present, admitted;
} rf_roster;

/* Adds the member, or if its name is known replaces its capacity and id. Either
 * way it is present. Unless NULL, `name` gets a copy of its name that lasts as
 * long as the roster, as those that a pick gives do. */
rf_status rf_roster_enrol(const char **name, rf_roster *roster,
                          rf_member member, size_t client, rf_error *err);

/* It is not picked until it enrols again. After the second, no one expects that
 * it will. */
void rf_roster_excuse(rf_roster *roster, const char *name);
void rf_roster_revoke(rf_roster *roster, const char *name);
void rf_roster_clear(rf_roster *roster);

/* What the guard has against a client. */
typedef struct {
    unsigned strikes;     /* in a row */
    uint64_t aside_until; /* the last round that it is left out of */
} rf_mark;

/* NULL for a name that has not enrolled. */
rf_mark *rf_roster_mark(const rf_roster *roster, const char *name);

/* From now on only those present can be picked who are not set aside in this
 * round; UINT64_MAX admits them all. Returns how many they are. */
size_t rf_roster_admit(rf_roster *roster, uint64_t round);

typedef struct {
    rf_member *members;
    size_t *clients;
    bool *spare;
} rf_picks;

/* Picks `count` of those admitted uniformly. Then each capacity class gets
 * spare members, as far as it has any, up to `over_select` times its number.
 * All come in the order of their names, whatever the order of joining; it
 * returns how many they are. */
size_t rf_roster_pick(rf_picks out, const rf_roster *roster, size_t count,
                      double over_select, rf_random random);

/* Or else picks each by itself, with the chance `rate`, in secret. */
size_t rf_roster_toss(rf_picks out, const rf_roster *roster, double rate);

/* The most that the first of those can give. */
size_t rf_roster_seats(size_t count, double over_select);

#endif
