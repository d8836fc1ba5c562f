/* How a graph is run on one shard: fused steps over NHWC activations, with a
 * place planned for every weight and every buffer. A program never changes, so
 * threads may share it; running it allocates nothing. */
#ifndef RF_NN_PROGRAM_H
#define RF_NN_PROGRAM_H

#include "nn/arena.h"
#include "nn/graph.h"
#include "nn/kernels/kernels.h"

#define RF_MAX_MICRO_BATCH 4096
#define RF_MAX_AUTO_MICRO_BATCH 64

/* Attention's scratch holds this many arrays (length, depth), and the gradient
 * of RF_ATTENTION_BAND rows of weights. */
#define RF_ATTENTION_ARRAYS 7
#define RF_ATTENTION_BAND ((size_t)32)

/* A buffer is an index into the program's lifetimes; this one is none. */
#define RF_NO_BUFFER 0

/* Where a step sends the gradient of one of its inputs. */
typedef struct {
    size_t buffer;   /* none if nothing before it trains */
    bool accumulate; /* a later step has written there already */
} rf_sink;

/* How a convolution becomes a matrix product. */
typedef enum {
    RF_DIRECT,   /* the input is its own patch matrix: linear, or 1 x 1 */
    RF_IM2COL,   /* unfold the input, then multiply */
    RF_KN2ROW,   /* multiply to every tap's share, then fold the shares */
    RF_WINOGRAD, /* 3 x 3 alone: see kernels/tiles.h */
} rf_method;

/* A linear layer or a convolution. It is first a convolution by V to `thin`
 * channels. With terms, those are scaled by omega, and a 1 x 1 convolution by U
 * follows; without, V is the whole weight. V is `blocks` matrices (thin,
 * width): one for each tap, in reverse, under RF_KN2ROW and RF_WINOGRAD, and
 * otherwise just one.
 *
 * A table is the same matrix, of whose `outputs` rows one is looked up. */
typedef struct {
    rf_method method;
    size_t terms, thin, blocks, width;
    size_t outputs, taps; /* the weight is (outputs, channels, taps) */
    bool decays, has_residual;
    size_t run;      /* the tiles that RF_WINOGRAD takes at once */
    size_t u, omega; /* among the weights: (terms, outputs) and (terms) */
    size_t residual; /* there too: (outputs, width) */
    size_t hidden, dhidden; /* buffers (pixels, terms) */
} rf_matrix;

/* A step's scratch, which is its own in each direction. */
typedef struct {
    size_t patches, scratch;
} rf_workspace;

typedef struct {
    const rf_node *node;
    rf_extent in, out;
    rf_window window;
    rf_matrix matrix;
    bool relu; /* a norm ends with one */

    size_t tensors[2],
        weights[2];        /* by rf_parameter; in the shard, and packed */
    size_t counts[2];      /* their values, if they are whole */
    bool trains[2];        /* it has the parameter, which is not frozen */
    size_t x, with, y, dy; /* buffers; `with` may be a norm's residual */
    size_t
        memo; /* for the way back: a norm's moments, or attention's weights */
    rf_sink dx, dwith;
    rf_workspace forward, backward;
} rf_step;

typedef struct {
    rf_step *steps;
    size_t step_count, micro_batch;

    rf_lifetime *buffers;
    size_t buffer_count;
    size_t input, logits, dlogits;
    size_t gemm; /* the kernels' workspace */
    size_t gram; /* the optimiser's, between steps */

    /* Sizes in floats. The trained weights come first, and then the rest. */
    size_t arena_floats, weight_floats, trained_floats;
} rf_program;

/* `graph` must outlive the program, which serves any shard with the tensors
 * and terms of this one. Without `training` it can only go forward, and takes
 * no tensor for frozen. */
rf_status rf_program_create(rf_program **out, const rf_graph *graph,
                            const rf_model *shard, size_t micro_batch,
                            bool training, rf_error *err);
void rf_program_destroy(rf_program *program);

/* As many samples as keep their activations in cache. It follows from the
 * graph alone, because it decides the order of sums. */
size_t rf_program_micro_batch(const rf_graph *graph);

static inline bool rf_step_has(const rf_step *step, rf_parameter which)
{
    rf_op op = step->node->op;
    if (which == RF_BIAS)
        return rf_op_is_norm(op) || step->node->bias;
    return rf_op_is_norm(op) || rf_op_has_matrix(op) || rf_op_has_table(op);
}

#endif
