#include "aggregation/accountant.h"

#include <math.h>

/* 1.1 to 10.9 in tenths, 11 to 63, and 128 to 1024 by doubling. */
static double order_at(size_t index)
{
    enum { TENTHS = 99, WHOLE = 53 };
    _Static_assert(RF_RENYI_ORDERS == TENTHS + WHOLE + 4, "they are counted");
    if (index < TENTHS)
        return 1 + (double)(index + 1) / 10;
    return index < TENTHS + WHOLE ? (double)(11 + index - TENTHS)
                                  : ldexp(128, (int)(index - TENTHS - WHOLE));
}

static double log_add(double a, double b)
{
    double high = fmax(a, b);
    return high == -INFINITY ? high : high + log1p(exp(fmin(a, b) - high));
}

/* The log of the mean of ((1 - q) + q exp((2 z - 1) / (2 s^2)))^order over z
 * from N(0, s^2). The integrand is smooth and has all its mass from 0 to the
 * order, give or take a few s, so the trapezoid rule converges geometrically
 * once its steps resolve both s and the s^2 in which the base turns. */
static double log_moment(double q, double s, double order)
{
    double step = fmin(s, s * s) / 2, reach = 12 * s, sum = -INFINITY,
           absent = log1p(-q), present = log(q);
    size_t points = (size_t)((order + 2 * reach) / step) + 1;
    for (size_t i = 0; i < points; i++) {
        double z = (double)i * step - reach;
        sum = log_add(sum,
                      order * log_add(absent, present + (z - 0.5) / (s * s)) -
                          z * z / (2 * s * s));
    }
    return sum + log(step / (s * sqrt(2 * M_PI)));
}

rf_spend rf_spend_of_round(double rate, double noise)
{
    rf_spend spend;
    for (size_t i = 0; i < RF_RENYI_ORDERS; i++) {
        double order = order_at(i);
        spend.at[i] =
            rate >= 1 ? order / (2 * noise * noise)
                      : fmax(log_moment(rate, noise, order), 0) / (order - 1);
    }
    return spend;
}

rf_spend rf_spend_after(const rf_spend *spent, const rf_spend *round,
                        uint64_t rounds)
{
    rf_spend total;
    for (size_t i = 0; i < RF_RENYI_ORDERS; i++)
        total.at[i] = spent->at[i] + (double)rounds * round->at[i];
    return total;
}

/* Balle, Barthe, Gaboardi, Hsu and Sato (2020), at the best order. */
double rf_spend_epsilon(const rf_spend *spent, double delta)
{
    double least = INFINITY;
    for (size_t i = 0; i < RF_RENYI_ORDERS; i++) {
        double order = order_at(i);
        least = fmin(least, spent->at[i] + log1p(-1 / order) -
                                log(delta * order) / (order - 1));
    }
    return fmax(least, 0);
}

/* A margin allows for the rounding of a sum that is taken round by round. */
static bool affords(const rf_spend *spent, const rf_spend *round,
                    uint64_t rounds, rf_guarantee guarantee, double margin)
{
    rf_spend total = rf_spend_after(spent, round, rounds);
    return rf_spend_epsilon(&total, guarantee.delta) * (1 + margin) <=
           guarantee.epsilon;
}

uint64_t rf_rounds_affordable(const rf_spend *spent, const rf_spend *round,
                              rf_guarantee guarantee, uint64_t most)
{
    uint64_t least = 0;
    while (least < most) {
        uint64_t middle = most - (most - least) / 2;
        if (affords(spent, round, middle, guarantee, 0))
            least = middle;
        else
            most = middle - 1;
    }
    return least;
}

static bool suffices(double noise, double rate, uint64_t rounds,
                     rf_guarantee guarantee)
{
    rf_spend round = rf_spend_of_round(rate, noise);
    return affords(&(rf_spend){0}, &round, rounds, guarantee, 1e-6);
}

rf_status rf_noise_calibrate(double *out, double rate, uint64_t rounds,
                             rf_guarantee guarantee, rf_error *err)
{
    double low = RF_LEAST_NOISE, high = RF_MOST_NOISE;
    if (!suffices(high, rate, rounds, guarantee))
        return rf_fail(err, RF_EINVAL,
                       "no noise is enough for an epsilon of %g at a delta of "
                       "%g; raise one of them",
                       guarantee.epsilon, guarantee.delta);
    while (high > 1.0001 * low) {
        double middle = sqrt(low * high);
        *(suffices(middle, rate, rounds, guarantee) ? &high : &low) = middle;
    }
    double digits = pow(10, 3 - floor(log10(high)));
    *out = fmin(ceil(high * digits) / digits, RF_MOST_NOISE);
    return RF_OK;
}
