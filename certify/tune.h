/* alpha-CROWN and beta-CROWN. Any choices give a sound bound, so each row
 * climbs toward its best by Adam, while the gates' bounds stay as they are. */
#ifndef RF_CERTIFY_TUNE_H
#define RF_CERTIFY_TUNE_H

#include "certify/walk.h"

/* Lists those up to a gate. The caller clears it whatever the outcome. */
rf_status rf_unstable_find(rf_unstable *out, const rf_bounds *bounds,
                           const rf_circuit *circuit, size_t last,
                           rf_error *err);
void rf_unstable_clear(rf_unstable *unstable);

/* A row is a mean of a clause's atoms, whose weights are its last knobs. If it
 * is positive, so is one of the atoms, and the clause cannot hold. */
typedef struct {
    rf_choices choices;
    size_t rows;
    rf_clause *clauses; /* by row */
    double *least; /* by row, the best bound; and then room for a gradient */
    float *best;   /* the knobs that gave it */
    float *mean, *square; /* Adam's moments */
} rf_tuner;

static inline size_t rf_tuner_pitch(const rf_unstable *unstable,
                                    size_t most_atoms)
{
    return unstable->count + most_atoms;
}

/* The caller clears it whatever the outcome. */
rf_status rf_tuner_init(rf_tuner *tuner, const rf_unstable *unstable,
                        size_t rows, size_t most_atoms, rf_error *err);
void rf_tuner_clear(rf_tuner *tuner);

/* Gives a row CROWN's own choices, and equal weights. */
void rf_tuner_start(rf_tuner *tuner, size_t row, rf_clause clause,
                    const rf_bounds *bounds, const rf_circuit *circuit);

/* Walks from `gate` until every row is positive, or the steps run out. The walk
 * is left as the last step had it, with its corners found. */
rf_status rf_tune(rf_tuner *tuner, rf_walk *walk, const rf_bounds *bounds,
                  size_t gate, rf_error *err);

/* One step of that: the walk with the present choices, retraced, and then the
 * gradient (pitch) of a row's bound. */
rf_status rf_tuner_walk(const rf_tuner *tuner, rf_walk *walk,
                        const rf_bounds *bounds, size_t gate, rf_error *err);
void rf_tuner_gradient(double *out, const rf_tuner *tuner, const rf_walk *walk,
                       size_t row);

#endif
