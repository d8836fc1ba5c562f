#include "server/census.h"

#include <math.h>

/* The estimate is a running mean over about this many rounds. */
#define MEMORY 10

/* Whitening begins at the first count of examples, and is whole at the second.
 */
#define FEW_EXAMPLES 2500
#define MANY_EXAMPLES 25000

/* The decay falls with this power of the examples, from the second count on. */
#define DECAY_POWER 0.75
#define FEWEST_EXAMPLES 600

void rf_census_add(rf_census *census, uint64_t round, double examples,
                   double loss)
{
    double rounds = census->examples > 0 ? fmin((double)round, MEMORY) : 1;
    census->examples += (float)((examples - census->examples) / rounds);
    if (loss > census->loss) /* a trainer need not report one */
        census->loss = (float)fmin(loss, M_LN2);
}

double rf_census_whitening(rf_census census)
{
    double few = FEW_EXAMPLES, many = MANY_EXAMPLES;
    return log(fmin(fmax(census.examples, few), many) / few) / log(many / few);
}

/* A decay is in the units of the loss. One that was always less than that of
 * guessing between two classes, as in a regression or with a rare class, would
 * be drowned by the full amount. */
double rf_census_decay(rf_census census)
{
    return pow(1000 / fmax(census.examples, FEWEST_EXAMPLES), DECAY_POWER) *
           census.loss / M_LN2;
}
