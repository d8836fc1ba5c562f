/* Simulated clients that misbehave, so that a defence can be rehearsed. */
#ifndef RF_SERVER_MISCHIEF_H
#define RF_SERVER_MISCHIEF_H

#include "client/task.h"

typedef enum {
    RF_ATTACK_SCALE,  /* the honest change, times the size */
    RF_ATTACK_NOISE,  /* Gaussian noise of that norm, tensor by tensor */
    RF_ATTACK_SIGN,   /* the opposite of the first */
    RF_ATTACK_LABELS, /* training with the classes in reverse order */
} rf_attack;

extern const char *const rf_attack_names[]; /* ends with NULL */

typedef struct {
    double dropouts;              /* the chance that a member vanishes */
    double stragglers, attackers; /* shares of the clients */
    rf_attack attack;
    double size;
} rf_mischief;

typedef enum { RF_HONEST, RF_UNHEARD, RF_HOSTILE } rf_conduct;

/* Of the client in this place of the population. Attackers are spread evenly
 * over it, and so over the classes, and stragglers over the rest. */
rf_conduct rf_conduct_of(const rf_mischief *mischief, size_t client,
                         uint64_t seed, uint64_t round, const char *name);

/* Calls `train` as an attacker would. RF_ATTACK_LABELS needs rf_train_locally.
 */
rf_status rf_mischief_train(rf_report *out, const rf_mischief *mischief,
                            rf_train_fn *train, const rf_task *task,
                            void *context, rf_error *err);

#endif
