/* A fleet: capacity classes, and the share of the clients in each. */
#ifndef RF_SAMPLING_FLEET_H
#define RF_SAMPLING_FLEET_H

#include "core/plan.h"

#define RF_MAX_FLEET_CLASSES 32

typedef struct {
    size_t count;
    rf_keep keeps[RF_MAX_FLEET_CLASSES];
    double shares[RF_MAX_FLEET_CLASSES]; /* positive, in any unit */
} rf_fleet;

/* Reads "0.1", "0.1:60,0.4:40", or "0.1,0.4" for equal shares. */
rf_status rf_fleet_parse(rf_fleet *out, const char *text, rf_error *err);

/* Cuts ":SHARE" off one class's text, and puts it, or else 1, after `count`
 * others. */
rf_status rf_fleet_take_share(double *shares, size_t count, char *text,
                              bool with_share, rf_error *err);

rf_keep rf_fleet_least(const rf_fleet *fleet);
rf_keep rf_fleet_most(const rf_fleet *fleet);

/* Makes members named client-0, client-1 and so on, class after class, with
 * the shares rounded by largest remainder. One free() releases them. */
rf_status rf_fleet_enlist(rf_member **out, const rf_fleet *fleet,
                          size_t clients, rf_error *err);

/* The same, with the numbers starting at `first`. */
rf_status rf_fleet_enlist_from(rf_member **out, const rf_fleet *fleet,
                               size_t first, size_t clients, rf_error *err);

#endif
