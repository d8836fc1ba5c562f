/* The bounds of every gate over a box, in the order of the gates. */
#ifndef RF_CERTIFY_BOUNDS_H
#define RF_CERTIFY_BOUNDS_H

#include "certify/walk.h"

/* A zeroed one may be cleared, as may one that has failed. */
rf_status rf_bounds_init(rf_bounds *bounds, const rf_circuit *circuit,
                         bool rounds, rf_error *err);
void rf_bounds_clear(rf_bounds *bounds);

typedef enum {
    RF_BY_INTERVALS,
    RF_BY_WALKS,       /* wherever those may be tighter */
    RF_BY_PLAIN_WALKS, /* in place of intervals, tighter or not */
    RF_BY_TUNED_WALKS, /* as RF_BY_WALKS, and then with alpha after linear
                          layers */
} rf_effort;

typedef struct {
    rf_effort effort;
    const rf_team *team;
    rf_walk *walks;    /* one for each of its threads */
    double deadline_s; /* past it, the remaining gates get intervals */

    /* Unless NULL, what rf_bounds_save gave for a box around this one. */
    const float *known;
} rf_bounding;

/* The input's bounds are the box, which the caller has set. */
rf_status rf_bounds_find(rf_bounds *bounds, const rf_bounding *how,
                         rf_error *err);

/* For the first row of a walk's values, which have been evaluated. */
rf_status rf_bounds_pin(rf_bounds *bounds, rf_walk *walk, rf_error *err);

/* Writes the bounds that walks tighten, unless `out` is NULL, and returns how
 * many floats they take. */
size_t rf_bounds_save(float *out, const rf_bounds *bounds,
                      const rf_circuit *circuit);

/* The nearest float on that side. */
float rf_float_below(double x);
float rf_float_above(double x);

#endif
