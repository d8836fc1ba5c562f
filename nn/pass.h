/* Runs a program on one micro-batch. */
#ifndef RF_NN_PASS_H
#define RF_NN_PASS_H

#include "core/predictions.h"
#include "nn/program.h"

typedef struct rf_watch rf_watch;

typedef struct {
    const rf_program *program;
    const rf_kernels *kernels;
    float *weights;  /* (weight_floats); a pass only reads them */
    float *gradient; /* (trained_floats), added to; NULL to go only forward */
    float *arena;    /* (arena_floats) */
    size_t samples;  /* at most the program's micro-batch */
    rf_watch *watch; /* set only by watch.h, for the step that it runs */
    const rf_predictions
        *predictions; /* for rf_pass_score to fill in; or NULL */
} rf_pass;

/* RF_NO_BUFFER has a place too, but no room there. */
static inline float *rf_pass_buffer(const rf_pass *pass, size_t buffer)
{
    return pass->arena + pass->program->buffers[buffer].offset;
}

static inline void rf_pass_gemm(const rf_pass *pass, rf_gemm product)
{
    pass->kernels->gemm(&product, rf_pass_buffer(pass, pass->program->gemm));
}

/* Which of a step's matrices a product's b is. V has one for each plane. */
enum { RF_SLOT_V, RF_SLOT_U = RF_PLANES, RF_SLOT_RESIDUAL, RF_SLOT_NONE };

void rf_watch_gemm(const rf_pass *pass, size_t slot, const rf_gemm *product);

/* A product on the way forward, whose a is not transposed. */
static inline void rf_pass_apply(const rf_pass *pass, size_t slot,
                                 rf_gemm product)
{
    if (pass->watch)
        rf_watch_gemm(pass, slot, &product);
    else
        rf_pass_gemm(pass, product);
}

void rf_step_forward(const rf_pass *pass, const rf_step *s);

/* From the program's input to its logits, and back from its dlogits. */
void rf_pass_forward(const rf_pass *pass);
void rf_pass_backward(const rf_pass *pass);

/* Sums over examples. One of text counts as the mean over its positions. */
typedef struct {
    double loss; /* cross-entropy */
    double correct;
} rf_score;

/* Adds the logits' score to `score`, given that the pass holds the examples
 * from `first` on. If the program trains, sets dlogits to the gradient of
 * `weight` times the summed loss. */
void rf_pass_score(rf_score *score, const rf_pass *pass,
                   const rf_examples *examples, size_t first, double weight);

/* A character's row in a table of `count`; 0 for a value that is none. */
static inline size_t rf_token_place(float value, size_t count)
{
    return value >= 0 && value < (float)count ? (size_t)value : 0;
}

static inline void rf_add_row(float *restrict to, const float *restrict row,
                              size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] += row[i];
}

/* The steps that have files of their own. */
void rf_attention_forward(const rf_pass *pass, const rf_step *s);
void rf_attention_backward(const rf_pass *pass, const rf_step *s);
void rf_table_forward(const rf_pass *pass, const rf_step *s);
void rf_table_backward(const rf_pass *pass, const rf_step *s);
void rf_matrix_forward(const rf_pass *pass, const rf_step *s);
void rf_matrix_backward(const rf_pass *pass, const rf_step *s);
void rf_winograd_forward(const rf_pass *pass, const rf_step *s, float *out);
void rf_winograd_backward(const rf_pass *pass, const rf_step *s,
                          const float *dout);
void rf_pooling_forward(const rf_pass *pass, const rf_step *s);
void rf_pooling_backward(const rf_pass *pass, const rf_step *s);

#endif
