/* A graph made ready for bounds, as nn/program.h makes one ready for training:
 * a gate for each node and for the input's scaling, with weights in float64.
 * A gate's values are (height, width, channels). */
#ifndef RF_CERTIFY_CIRCUIT_H
#define RF_CERTIFY_CIRCUIT_H

#include "certify/team.h"
#include "nn/network.h"

typedef enum {
    RF_GATE_INPUT,
    RF_GATE_MATRIX, /* a linear layer is a convolution with one window */
    RF_GATE_SCALE,
    RF_GATE_ADD,
    RF_GATE_AVERAGE,
    RF_GATE_RELU,
    RF_GATE_MAXIMUM,
    RF_GATE_NORM, /* without its weight and bias, which are the next gate */
} rf_gate_kind;

typedef struct {
    size_t size, stride, padding;
} rf_slide;

/* Under RF_SPLIT_TP, a zone is a linear layer, its ReLU and the next linear
 * layer. Each rank has a slice of the hidden units between the two. */
typedef enum { RF_NO_ZONE, RF_OPENS_ZONE, RF_IN_ZONE, RF_CLOSES_ZONE } rf_zone;

typedef struct {
    rf_gate_kind kind;
    size_t from, with;
    rf_extent in, out; /* this rank's */
    size_t count, at;  /* of its values, and their place among all gates' */
    rf_slide down, across;
    rf_zone zone;

    /* Which of its bounds are worth a walk: a relaxation reads them, and their
     * intervals may be loose. */
    enum { RF_TIGHTEN_NONE, RF_TIGHTEN_SIGNS, RF_TIGHTEN_ALL } tighten;

    double *scale, *bias; /* (channels) */
    size_t groups;
    double epsilon;

    /* A matrix has a row of `pitch` for each channel: (down, across,
     * in.channels) weights, and if they were terms as many more, of |u| |omega|
     * |v|. */
    double *weights;
    size_t cols, pitch;
    bool winograd; /* a device may compute it so */

    size_t roundings; /* the most that float32 takes, on the way to one value */
} rf_gate;

typedef struct {
    rf_gate *gates;
    size_t count;
    size_t values;     /* of all gates */
    size_t block_rows; /* that a walk takes at once */
    size_t most_cols;
    bool has_norm;

    rf_team team;
    double *gathered; /* under RF_SPLIT_FSDP: the matrix of the gate `held` */
    size_t held;
    double *wishes; /* by rank */
} rf_circuit;

/* Refuses, by name, a layer that it cannot bound. The model's tensors may be
 * away, and only this rank's part of them is kept. */
rf_status rf_circuit_create(rf_circuit **out, const rf_network *network,
                            const rf_model *model, rf_team team, rf_error *err);
void rf_circuit_destroy(rf_circuit *circuit);

static inline size_t rf_circuit_last(const rf_circuit *circuit)
{
    return circuit->count - 1;
}

static inline bool rf_gate_is_sliced(const rf_gate *gate)
{
    return gate->zone == RF_OPENS_ZONE || gate->zone == RF_IN_ZONE;
}

/* Where a value of PyTorch's (channels, height, width) lies in a gate's. */
static inline size_t rf_place_of(size_t index, rf_extent e)
{
    return index % rf_extent_pixels(e) * e.channels +
           index / rf_extent_pixels(e);
}

#endif
