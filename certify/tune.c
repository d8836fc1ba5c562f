#include "certify/tune.h"

#include <math.h>
#include <string.h>

#include "certify/rules.h"
#include "core/memory.h"

#define STEPS 20
#define RATE 0.1F
#define DECAY 0.98F
#define MEAN_MEMORY 0.9F
#define SQUARE_MEMORY 0.999F

rf_status rf_unstable_find(rf_unstable *out, const rf_bounds *bounds,
                           const rf_circuit *circuit, size_t last,
                           rf_error *err)
{
    *out = (rf_unstable){0, rf_malloc(circuit->count + 1, sizeof(size_t)),
                         rf_malloc(circuit->values, sizeof(uint32_t))};
    if (!out->first || !out->places)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < circuit->count; i++) {
        const rf_gate *g = &circuit->gates[i];
        out->first[i] = out->count;
        for (size_t j = 0; i <= last && g->kind == RF_GATE_RELU && j < g->count;
             j++)
            if (bounds->slack[g->at + j] > 0)
                out->places[out->count++] = (uint32_t)j;
    }
    out->first[circuit->count] = out->count;
    return RF_OK;
}

void rf_unstable_clear(rf_unstable *unstable)
{
    free(unstable->first);
    free(unstable->places);
    *unstable = (rf_unstable){0};
}

rf_status rf_tuner_init(rf_tuner *tuner, const rf_unstable *unstable,
                        size_t rows, size_t most_atoms, rf_error *err)
{
    size_t pitch = rf_tuner_pitch(unstable, most_atoms), all = rows * pitch;
    float *room = rf_calloc(4 * all, sizeof *room);
    *tuner = (rf_tuner){{unstable, pitch, room, rf_calloc(all, 1)},
                        rows,
                        rf_malloc(rows, sizeof(rf_clause)),
                        rf_malloc(rows + pitch, sizeof(double))};
    if (!room || !tuner->choices.sides || !tuner->clauses || !tuner->least)
        return rf_fail_nomem(err);
    tuner->best = room + all;
    tuner->mean = room + 2 * all;
    tuner->square = room + 3 * all;
    return RF_OK;
}

void rf_tuner_clear(rf_tuner *tuner)
{
    free(tuner->choices.knobs);
    free(tuner->choices.sides);
    free(tuner->clauses);
    free(tuner->least);
    *tuner = (rf_tuner){0};
}

static float *weights_of(const rf_tuner *t, size_t row)
{
    return t->choices.knobs + row * t->choices.pitch +
           t->choices.unstable->count;
}

void rf_tuner_start(rf_tuner *tuner, size_t row, rf_clause clause,
                    const rf_bounds *bounds, const rf_circuit *circuit)
{
    const rf_unstable *u = tuner->choices.unstable;
    float *knobs = tuner->choices.knobs + row * tuner->choices.pitch;
    for (size_t i = 0; i < circuit->count; i++)
        for (size_t k = u->first[i]; k < u->first[i + 1]; k++)
            knobs[k] =
                (float)bounds->below[circuit->gates[i].at + u->places[k]];
    tuner->clauses[row] = clause;
    for (size_t i = 0; i < clause.count; i++)
        weights_of(tuner, row)[i] = 1 / (float)clause.count;
}

static double total_weight(const rf_tuner *t, size_t row)
{
    double total = 0;
    for (size_t i = 0; i < t->clauses[row].count; i++)
        total += weights_of(t, row)[i];
    return total;
}

rf_status rf_tuner_walk(const rf_tuner *tuner, rf_walk *walk,
                        const rf_bounds *bounds, size_t gate, rf_error *err)
{
    rf_walk_begin(walk, bounds, &tuner->choices, tuner->rows, gate,
                  rf_patch_whole(walk->circuit->gates[gate].out));
    for (size_t row = 0; row < tuner->rows; row++) {
        double total = total_weight(tuner, row);
        for (size_t i = 0; total > 0 && i < tuner->clauses[row].count; i++)
            rf_walk_add(walk, row, &tuner->clauses[row].atoms[i],
                        weights_of(tuner, row)[i] / total);
    }
    RF_TRY(rf_walk_run(walk, 0, err));
    rf_walk_find_corners(walk);
    return rf_walk_retrace(walk, err);
}

/* With z a ReLU's input on the way from the corner and a its coefficient, the
 * bound has a alpha z in it if a is positive, and -side beta z. */
void rf_tuner_gradient(double *out, const rf_tuner *tuner, const rf_walk *walk,
                       size_t row)
{
    const rf_unstable *u = tuner->choices.unstable;
    const int8_t *sides = tuner->choices.sides + row * tuner->choices.pitch;
    memset(out, 0, tuner->choices.pitch * sizeof *out);
    for (size_t i = 1; i <= walk->start; i++) {
        const rf_gate *g = &walk->circuit->gates[i];
        const double *a = walk->a[i] + row * g->count,
                     *z = rf_walk_values(walk, g->from) + row * g->count;
        for (size_t k = u->first[i];
             walk->patches[i].height && k < u->first[i + 1]; k++) {
            size_t j = u->places[k];
            out[k] = z[j] * (sides[k] ? -sides[k] : a[j] > 0 ? a[j] : 0);
        }
    }
    const rf_clause *clause = &tuner->clauses[row];
    const double *y = rf_walk_values(walk, walk->start) +
                      row * walk->circuit->gates[walk->start].count;
    double mean = 0, total = total_weight(tuner, row);
    for (size_t i = 0; i < clause->count; i++)
        mean += weights_of(tuner, row)[i] / total *
                rf_atom_value(&clause->atoms[i], y);
    for (size_t i = 0; clause->count > 1 && i < clause->count; i++)
        out[u->count + i] =
            (rf_atom_value(&clause->atoms[i], y) - mean) / total;
}

/* Every knob stays at 0 or more, and all but beta at 1 or less. A NaN becomes
 * 0. */
RF_HOT static void climb(float *restrict knobs, float *restrict mean,
                         float *restrict square, const int8_t *sides,
                         const double *gradient, size_t count, float rate)
{
    for (size_t k = 0; k < count; k++) {
        float g = (float)gradient[k], most = sides[k] ? FLT_MAX : 1;
        mean[k] = MEAN_MEMORY * mean[k] + (1 - MEAN_MEMORY) * g;
        square[k] = SQUARE_MEMORY * square[k] + (1 - SQUARE_MEMORY) * g * g;
        float next = knobs[k] + rate * mean[k] / (sqrtf(square[k]) + 1e-12F);
        next = next > 0 ? next : 0;
        knobs[k] = next < most ? next : most;
    }
}

rf_status rf_tune(rf_tuner *tuner, rf_walk *walk, const rf_bounds *bounds,
                  size_t gate, rf_error *err)
{
    rf_choices *c = &tuner->choices;
    double *gradient = tuner->least + tuner->rows;
    bool open = true;
    for (int step = 1; open && step <= STEPS + 1; step++) {
        RF_TRY(rf_tuner_walk(tuner, walk, bounds, gate, err));
        float rate = RATE * powf(DECAY, (float)step - 1) *
                     sqrtf(1 - powf(SQUARE_MEMORY, (float)step)) /
                     (1 - powf(MEAN_MEMORY, (float)step));
        open = false;
        for (size_t row = 0, at = 0; row < tuner->rows; row++, at += c->pitch) {
            if (step == 1 || walk->least[row] > tuner->least[row]) {
                tuner->least[row] = walk->least[row];
                memcpy(tuner->best + at, c->knobs + at,
                       c->pitch * sizeof *c->knobs);
            }
            open |= !(tuner->least[row] > 0);
            rf_tuner_gradient(gradient, tuner, walk, row);
            climb(c->knobs + at, tuner->mean + at, tuner->square + at,
                  c->sides + at, gradient, c->pitch, rate);
        }
    }
    return RF_OK;
}
