/* CROWN's backward walk. Each row starts as a linear function of one gate's
 * values, and is carried toward the input while it stays below that function
 * over the whole box. */
#ifndef RF_CERTIFY_WALK_H
#define RF_CERTIFY_WALK_H

#include "certify/circuit.h"
#include "formats/property.h"

/* What is known of every gate's values over one box of inputs. */
typedef struct {
    bool rounds;    /* it allows for a device's float32 */
    bool is_point;  /* a walk then gives gradients, and no bound */
    bool overflows; /* then nothing is known */

    /* All by value, and in one allocation. A gate that is not linear lies
     * between lines with the slopes `below` and `above`; its rules say how
     * `slack` places them. A linear one is off by no more than `slack`. */
    double *lower, *upper, *below, *above, *slack;
    uint32_t *picks; /* (values, 2): the inputs that a maximum's lines are of */
} rf_bounds;

/* The ReLUs whose inputs may have either sign, in the order of the gates. */
typedef struct {
    size_t count;
    size_t *first;    /* by gate, and one more */
    uint32_t *places; /* each within its gate */
} rf_unstable;

/* What a row may choose for itself at each of those. With a side of 0 its knob
 * is alpha, the slope of the lower line. With 1 or -1 the row holds only where
 * the input has that sign, and the knob is beta, that constraint's multiplier.
 */
typedef struct {
    const rf_unstable *unstable;
    size_t pitch;
    float *knobs; /* (rows, pitch), as are the others */
    int8_t *sides;
} rf_choices;

/* The pixels of a gate outside of which a walk's coefficients are 0. For the
 * bounds of a convolution's values it is only their receptive field. */
typedef struct {
    size_t top, left, height, width;
} rf_patch;

/* One thread's room for walks. */
typedef struct {
    rf_circuit *circuit;
    const rf_bounds *bounds;
    const rf_choices *choices; /* or NULL for CROWN's own */
    size_t rows, start;

    /* By gate. */
    rf_patch *patches;
    double **a; /* (rows, patch.height, patch.width, channels) */

    double *constant, *least; /* (rows) */
    double *values;           /* see rf_walk_values */
    double *arena, *scratch;
    size_t scratch_count;
} rf_walk;

/* A zeroed one may be cleared, as may one that has failed. */
rf_status rf_walk_init(rf_walk *walk, rf_circuit *circuit, rf_error *err);
void rf_walk_clear(rf_walk *walk);

static inline rf_patch rf_patch_whole(rf_extent e)
{
    return (rf_patch){0, 0, e.height, e.width};
}

rf_patch rf_patch_around(rf_patch patch, size_t place, rf_extent e);

/* Starts at most a block of rows, all 0, on a patch of a gate. With choices, or
 * from the last gate, every patch is whole. */
void rf_walk_begin(rf_walk *walk, const rf_bounds *bounds,
                   const rf_choices *choices, size_t rows, size_t gate,
                   rf_patch patch);

/* Adds an atom of that gate's values to a row. */
void rf_walk_add(rf_walk *walk, size_t row, const rf_atom *atom, double times);

/* Walks back to `floor`, through which every path must lead, and sets `least`
 * to each row's minimum over that gate's bounds. */
rf_status rf_walk_run(rf_walk *walk, size_t floor, rf_error *err);

/* A gate's values (rows, count), for the two functions below. */
static inline double *rf_walk_values(const rf_walk *walk, size_t gate)
{
    return walk->values + walk->rows * walk->circuit->gates[gate].at;
}

/* After a walk to the input, sets that gate's values to where each row has its
 * minimum. */
void rf_walk_find_corners(rf_walk *walk);

/* Runs the input's values forward: through the network, or as far as the start
 * through the lines that each row has taken. The latter gives what the
 * gradients of its choices are made of. */
rf_status rf_walk_evaluate(rf_walk *walk, rf_error *err);
rf_status rf_walk_retrace(rf_walk *walk, rf_error *err);

#endif
