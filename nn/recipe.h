/* How a client trains. */
#ifndef RF_NN_RECIPE_H
#define RF_NN_RECIPE_H

#include <stddef.h>

typedef enum { RF_AUGMENT_NONE, RF_AUGMENT_FLIP_CROP } rf_augment;

extern const char *const rf_augment_names[]; /* ends with NULL */

typedef struct {
    size_t epochs, batch;
    size_t micro_batch; /* 0: as the graph suggests */
    rf_augment augment;
    double rate, momentum;
    double decay;       /* the loss gains (decay / 2) |U diag(omega) V|^2 */
    double dense_decay; /* and half this times every other weight's square */
    double clip_lr; /* term i's gradient is scaled by min(1, this / omega_i) */
    double clip_norm; /* and then the whole is cut to this norm; 0 turns either
                         off */
} rf_recipe;

#endif
