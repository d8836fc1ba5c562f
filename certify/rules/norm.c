/* GroupNorm, as y = t d with d = x - mean(x) and t = 1 / sqrt(var(x) +
 * epsilon). Over a box t has a range, so y is within `slack` of its middle,
 * `below`, times d. The clean input's own mean and variance would not be sound.
 */
#include <math.h>

#include "certify/rules.h"

/* Visits the places of a group's values. */
#define EACH_MEMBER(i, g, group)                          \
    for (size_t width_ = (g)->out.channels / (g)->groups, \
                at_ = (group)*width_;                     \
         at_ < (g)->count; at_ += (g)->out.channels)      \
        for (size_t i = at_; (i) < at_ + width_; (i)++)

static double members_of(const rf_gate *g)
{
    return (double)g->count / (double)g->groups;
}

static double mean_of(const double *x, const rf_gate *g, size_t group)
{
    double sum = 0;
    EACH_MEMBER (i, g, group)
        sum += x[i];
    return sum / members_of(g);
}

static double square(double x)
{
    return x * x;
}

typedef struct {
    double least, most;
} range;

/* Leaves the bounds of d in `lower` and `upper`, and returns those of t. Taking
 * the mean off is a projection, so it moves d no further than x moves. */
static range centre_group(double *lower, double *upper, const double *x_lower,
                          const double *x_upper, const rf_gate *g, size_t group)
{
    double n = members_of(g), low = mean_of(x_lower, g, group),
           high = mean_of(x_upper, g, group);
    double nearest = 0, farthest = 0, centres = 0, radii = 0;
    EACH_MEMBER (i, g, group) {
        double own = (x_upper[i] - x_lower[i]) / 2,
               centre = (x_upper[i] + x_lower[i]) / 2 - (high + low) / 2,
               radius = fmax((1 - 2 / n) * own + (high - low) / 2, 0);
        lower[i] = centre - radius;
        upper[i] = centre + radius;
        nearest += square(fmax(fabs(centre) - radius, 0));
        farthest += square(fabs(centre) + radius);
        centres += square(centre);
        radii += square(own);
    }
    nearest = fmax(nearest, square(fmax(sqrt(centres) - sqrt(radii), 0)));
    farthest = fmin(farthest, square(sqrt(centres) + sqrt(radii)));
    return (range){1 / sqrt(farthest / n + g->epsilon),
                   1 / sqrt(nearest / n + g->epsilon)};
}

static rf_status bound(rf_bounds *b, rf_walk *walk, const rf_gate *g,
                       rf_error *err)
{
    size_t from = rf_source_at(walk, g);
    double *lower = b->lower + g->at, *upper = b->upper + g->at,
           reach = sqrt(members_of(g) - 1);
    for (size_t group = 0; group < g->groups; group++) {
        range t = centre_group(lower, upper, b->lower + from, b->upper + from,
                               g, group);
        EACH_MEMBER (i, g, group) {
            b->below[g->at + i] = (t.most + t.least) / 2;
            b->slack[g->at + i] =
                (t.most * RF_WIDEN - t.least) / 2 * fmax(-lower[i], upper[i]);
            lower[i] =
                fmax(lower[i] * (lower[i] < 0 ? t.most : t.least), -reach);
            upper[i] =
                fmin(upper[i] * (upper[i] > 0 ? t.most : t.least), reach);
        }
    }
    return RF_OK;
}

/* At a point, t moves with x too, which is the gradient's last term. */
static rf_status backward(rf_walk *walk, const rf_gate *g, rf_error *err)
{
    rf_walk_take_offsets(walk, g);
    const rf_bounds *b = walk->bounds;
    const double *t = b->below + g->at, *y = b->lower + g->at;
    size_t index = rf_gate_index(walk, g), channels = g->out.channels,
           width = channels / g->groups;
    rf_patch p = walk->patches[index];
    double *shift = walk->scratch, *turn = shift + channels;
    for (size_t row = 0; row < walk->rows; row++) {
        double *to = walk->a[g->from] + row * g->count;
        for (size_t c = 0; c < channels; c++)
            shift[c] = turn[c] = 0;
        for (size_t pixel = 0; pixel < p.height * p.width; pixel++) {
            size_t down = p.top + pixel / p.width,
                   across = p.left + pixel % p.width,
                   at = (down * g->out.width + across) * channels;
            const double *a = rf_walk_at(walk, index, row, down, across);
            for (size_t c = 0; c < channels; c++) {
                to[at + c] += t[c] * a[c];
                shift[c] += t[c] * a[c];
                turn[c] += b->is_point ? t[c] * a[c] * y[at + c] : 0;
            }
        }
        for (size_t first = 0; first < 2 * channels; first += width) {
            double sum = 0;
            for (size_t c = first; c < first + width; c++)
                sum += shift[c];
            for (size_t c = first; c < first + width; c++)
                shift[c] = sum / members_of(g);
        }
        for (size_t at = 0; at < g->count; at += channels)
            for (size_t c = 0; c < channels; c++)
                to[at + c] -= shift[c] + turn[c] * y[at + c];
    }
    return RF_OK;
}

static rf_status forward(rf_walk *walk, const rf_gate *g, rf_error *err)
{
    for (size_t row = 0; row < walk->rows; row++) {
        const double *x = rf_walk_values(walk, g->from) + row * g->count;
        double *y =
            rf_walk_values(walk, rf_gate_index(walk, g)) + row * g->count;
        for (size_t group = 0; group < g->groups; group++) {
            double mean = mean_of(x, g, group);
            EACH_MEMBER (i, g, group)
                y[i] = square(x[i] - mean);
            double t = 1 / sqrt(mean_of(y, g, group) + g->epsilon);
            EACH_MEMBER (i, g, group)
                y[i] = t * (x[i] - mean);
        }
    }
    return RF_OK;
}

static rf_status retrace(rf_walk *walk, const rf_gate *g, rf_error *err)
{
    size_t index = rf_gate_index(walk, g);
    const double *t = walk->bounds->below + g->at,
                 *slack = walk->bounds->slack + g->at;
    for (size_t at = 0; at < walk->rows * g->count; at += g->count) {
        const double *x = rf_walk_values(walk, g->from) + at,
                     *a = walk->a[index] + at;
        double *y = rf_walk_values(walk, index) + at;
        for (size_t group = 0; group < g->groups; group++) {
            double mean = mean_of(x, g, group);
            EACH_MEMBER (i, g, group)
                y[i] = t[i] * (x[i] - mean) + (a[i] < 0 ? slack[i] : -slack[i]);
        }
    }
    return RF_OK;
}

const rf_rules rf_norm_rules = {bound, backward, forward, retrace};
