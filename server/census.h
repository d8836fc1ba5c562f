/* What the rounds have shown of the fleet's data, and what follows from that.
 * Few examples need decay, and are overfitted by a whitened step, which learns
 * the weak directions of a matrix as fast as the strong. Many need that speed.
 */
#ifndef RF_SERVER_CENSUS_H
#define RF_SERVER_CENSUS_H

#include <stdint.h>

/* All zero until a round has had an update. They are floats, which JSON gives
 * back exactly. */
typedef struct {
    float examples;   /* of the whole fleet, as estimated */
    float loss;       /* the highest median of any round, up to ln 2 */
    float worst_loss; /* of a client, in the last round that had losses */
} rf_census;

/* Takes in what round number `round` has found by itself: its estimate of the
 * examples, and the median and the worst of its losses. */
void rf_census_add(rf_census *census, uint64_t round, double examples,
                   double loss, double worst_loss);

/* How much of the server's step is whitened, from 0 to 1. */
double rf_census_whitening(rf_census census);

/* The factor of the weight decay, which is 1 for a thousand examples. */
double rf_census_decay(rf_census census);

#endif
