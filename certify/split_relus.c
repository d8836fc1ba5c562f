/* A domain is one clause where some ReLUs' inputs have fixed signs. It carries
 * its alpha and beta, from which its children start. */
#include <math.h>
#include <string.h>

#include "certify/search.h"
#include "certify/tune.h"
#include "core/memory.h"

#define NO_SPLIT SIZE_MAX

typedef struct {
    size_t clause; /* among the open ones */
    size_t
        next; /* the unstable ReLU to split; a root has none, nor any choices */
    float knobs[]; /* (pitch), and then as many sides */
} domain;

typedef struct {
    const rf_inquiry *q;
    rf_unstable unstable;
    size_t pitch;
} splitter;

static int8_t *sides_of(const domain *d, const splitter *s)
{
    return (int8_t *)(d->knobs + s->pitch);
}

static void make_root(void *root, size_t index, const void *context)
{
    *(domain *)root = (domain){index, NO_SPLIT};
}

/* The one whose upper line costs the bound most, or failing that the widest. */
static size_t choose(const splitter *s, const rf_walk *walk,
                     const int8_t *sides, size_t row)
{
    const rf_unstable *u = &s->unstable;
    size_t best = NO_SPLIT;
    double most = 0;
    for (size_t i = 0; i < walk->circuit->count; i++) {
        const rf_gate *g = &walk->circuit->gates[i];
        for (size_t k = u->first[i];
             walk->patches[i].height && k < u->first[i + 1]; k++) {
            double a = walk->a[i][row * g->count + u->places[k]],
                   cost = (fmax(-a, 0) + 1e-6 * fabs(a) + 1e-30) *
                          walk->bounds->slack[g->at + u->places[k]];
            if (!sides[k] && cost > most) {
                most = cost;
                best = k;
            }
        }
    }
    return best;
}

static void seat_child(rf_tuner *t, size_t row, const domain *parent,
                       const splitter *s)
{
    const rf_verifier *v = s->q->verifier;
    float *knobs = t->choices.knobs + row * s->pitch;
    int8_t *sides = t->choices.sides + row * s->pitch;
    rf_tuner_start(t, row, s->q->open[parent->clause], &v->bounds, v->circuit);
    if (parent->next == NO_SPLIT)
        return;
    memcpy(knobs, parent->knobs, s->pitch * sizeof *knobs);
    memcpy(sides, sides_of(parent, s), s->pitch);
    knobs[parent->next] = 0;
    sides[parent->next] = row % 2 ? 1 : -1;
}

static rf_status bound_children(const rf_brood *brood, const splitter *s,
                                rf_tuner *t, rf_walk *walk, rf_error *err)
{
    const rf_verifier *v = s->q->verifier;
    for (size_t row = 0; row < t->rows; row++)
        seat_child(t, row, brood->parents[row / 2], s);
    RF_TRY(rf_tune(t, walk, &v->bounds, rf_circuit_last(v->circuit), err));
    for (size_t row = 0; row < t->rows; row++) {
        const domain *parent = brood->parents[row / 2];
        if (t->least[row] > 0 || (parent->next == NO_SPLIT && row % 2))
            continue;
        domain *child = brood->children[row];
        memcpy(child->knobs, t->best + row * s->pitch,
               s->pitch * sizeof *t->best);
        memcpy(sides_of(child, s), t->choices.sides + row * s->pitch, s->pitch);
        child->clause = parent->clause;
        child->next = choose(s, walk, sides_of(child, s), row);
        brood->fates[row] =
            (rf_fate){t->least[row], child->next == NO_SPLIT ? RF_DOMAIN_STUCK
                                                             : RF_DOMAIN_OPEN};
    }
    return rf_lead_try(brood->lead, s->q, walk, err);
}

static rf_status branch(const rf_brood *brood, const void *context,
                        size_t worker, rf_error *err)
{
    const splitter *s = context;
    rf_tuner tuner = {0};
    rf_status st = rf_tuner_init(&tuner, &s->unstable, 2 * brood->count,
                                 s->q->most_atoms, err);
    if (st == RF_OK)
        st = bound_children(brood, s, &tuner, &s->q->verifier->walks[worker],
                            err);
    rf_tuner_clear(&tuner);
    return st;
}

rf_status rf_split_relus(rf_inquiry *q, rf_error *err)
{
    const rf_circuit *c = q->verifier->circuit;
    splitter s = {q};
    rf_status st = rf_unstable_find(&s.unstable, &q->verifier->bounds, c,
                                    rf_circuit_last(c), err);
    s.pitch = rf_tuner_pitch(&s.unstable, q->most_atoms);
    if (st == RF_OK)
        st = rf_search(
            q,
            &(rf_branching){sizeof(domain) + s.pitch * (sizeof(float) + 1),
                            rf_min(RF_MOST_PARENTS, c->block_rows / 2),
                            q->open_count, make_root, branch, &s},
            err);
    rf_unstable_clear(&s.unstable);
    return st;
}
