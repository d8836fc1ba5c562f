/* What must not happen to a network's outputs over some boxes of inputs. */
#ifndef RF_FORMATS_PROPERTY_H
#define RF_FORMATS_PROPERTY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RF_NO_VALUE SIZE_MAX

/* It holds where y[plus] - y[minus] + offset is at most 0, or if `strict` is
 * below it. Either may be RF_NO_VALUE, which counts as 0. */
typedef struct {
    size_t plus, minus;
    double offset;
    bool strict;
} rf_atom;

/* It holds where all of its atoms do. There is at least one. */
typedef struct {
    rf_atom *atoms;
    size_t count;
} rf_clause;

/* An input within the box is unsafe if any of the clauses holds of it. */
typedef struct {
    double *lower, *upper;
    rf_clause *clauses;
    size_t count;
} rf_hazard;

static inline double rf_atom_value(const rf_atom *atom, const double *y)
{
    return (atom->plus == RF_NO_VALUE ? 0 : y[atom->plus]) -
           (atom->minus == RF_NO_VALUE ? 0 : y[atom->minus]) + atom->offset;
}

/* The largest value of its atoms. */
static inline double rf_clause_value(const rf_clause *clause, const double *y)
{
    double most = rf_atom_value(clause->atoms, y);
    for (size_t i = 1; i < clause->count; i++) {
        double value = rf_atom_value(&clause->atoms[i], y);
        most = value > most ? value : most;
    }
    return most;
}

#endif
