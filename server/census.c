#include "server/census.h"

#include <float.h>
#include <math.h>

/* The estimate is a running mean over about this many rounds. */
#define MEMORY 10

/* Whitening begins at the first count of examples, and is whole at the second.
 */
#define FEW_EXAMPLES 2500
#define MANY_EXAMPLES 25000

/* The decay falls with this power of the examples, once there are so many. */
#define DECAY_POWER 0.75
#define FEWEST_EXAMPLES 600

/* While some client's training loss is above this, the decay holds back: what
 * only that client could teach, such as a rare class, is the first thing to go.
 */
#define FITTING_LOSS 0.5

void rf_census_add(rf_census *census, uint64_t round, double examples,
                   double loss, double worst_loss)
{
    double rounds = census->examples > 0 ? fmin((double)round, MEMORY) : 1;
    census->examples += (float)((examples - census->examples) / rounds);
    if (!(loss > 0)) /* a trainer need not report one */
        return;
    census->loss = fmaxf(census->loss, (float)fmin(loss, M_LN2));
    census->worst_loss = (float)fmin(fmax(loss, worst_loss), FLT_MAX);
}

double rf_census_whitening(rf_census census)
{
    double few = FEW_EXAMPLES, many = MANY_EXAMPLES;
    return log(fmin(fmax(census.examples, few), many) / few) / log(many / few);
}

double rf_census_decay(rf_census census)
{
    double scarcity =
        pow(1000 / fmax(census.examples, FEWEST_EXAMPLES), DECAY_POWER);

    /* A decay is in the units of the loss. One that was always less than that
     * of guessing between two classes would be drowned by the full amount. */
    double unit = census.loss / M_LN2;

    double misfit = fmax(census.worst_loss / FITTING_LOSS, 1);
    return scarcity * unit / (misfit * misfit);
}
