#include "certify/circuit.h"

#include <math.h>

#include "backends/backend.h"
#include "certify/matrices.h"
#include "core/memory.h"

#define NORM_EPSILON 1e-5

/* However a runtime folds a scaling or a BatchNorm, it rounds no more often. */
#define SCALE_ROUNDINGS 8

/* A walk keeps a coefficient for each of its rows and each value. */
#define MOST_BLOCK_ROWS 128
#define MOST_COEFFICIENTS ((size_t)8 << 20)

typedef struct {
    rf_circuit *circuit;
    const rf_graph *graph;
    const rf_model *model;
    size_t *gate_of; /* by node */
} builder;

static rf_gate *add_gate(rf_circuit *c, rf_gate_kind kind, size_t from,
                         rf_extent out)
{
    rf_gate *g = &c->gates[c->count++];
    *g = (rf_gate){kind,
                   from,
                   .in = c->gates[from].out,
                   .out = out,
                   .count = rf_extent_values(out),
                   .at = c->values};
    c->values += g->count;
    c->has_norm |= kind == RF_GATE_NORM;
    return g;
}

static rf_status widen(double **out, const rf_tensor *t, rf_span span,
                       rf_error *err)
{
    float *narrow = rf_calloc(span.count, sizeof *narrow);
    *out = rf_malloc(span.count, sizeof **out);
    rf_status st = narrow && *out ? RF_OK : rf_fail_nomem(err);
    if (st == RF_OK && t)
        st = rf_tensor_read(narrow, t, span, err);
    if (st == RF_OK && t && !isfinite(rf_sum_squares(narrow, span.count)))
        st = rf_fail(err, RF_EINVAL, "tensor '%s' is not finite", t->name);
    for (size_t i = 0; st == RF_OK && i < span.count; i++)
        (*out)[i] = narrow[i];
    free(narrow);
    return st;
}

static void set_window(rf_gate *g, const rf_node *node)
{
    rf_slide point = {1, 1}, own = {node->size, node->stride, node->padding};
    if (node->op == RF_OP_LINEAR || node->op == RF_OP_GLOBALPOOL) {
        g->down = (rf_slide){g->in.height, 1};
        g->across = (rf_slide){g->in.width, 1};
    } else {
        g->across = rf_op_has_window(node->op) ? own : point;
        g->down = rf_op_is_1d(node->op) ? point : g->across;
    }
}

/* ---- Zones --------------------------------------------------------------- */

static bool only_reads(const rf_node *node, size_t index, rf_op op)
{
    return node->op == op && node->from == index - 1 && node[-1].uses == 1;
}

static rf_zone zone_of(const builder *b, size_t index)
{
    const rf_circuit *c = b->circuit;
    const rf_node *node = &b->graph->nodes[index];
    rf_zone before = c->gates[c->count - 1].zone;
    if (before == RF_OPENS_ZONE || before == RF_IN_ZONE)
        return before + 1;
    return c->team.split == RF_SPLIT_TP && index + 2 < b->graph->count &&
                   node->op == RF_OP_LINEAR &&
                   node->outputs >= c->team.ranks->size &&
                   only_reads(node + 1, index + 1, RF_OP_RELU) &&
                   only_reads(node + 2, index + 2, RF_OP_LINEAR)
               ? RF_OPENS_ZONE
               : RF_NO_ZONE;
}

/* ---- Nodes --------------------------------------------------------------- */

static rf_status gate_kind_of(rf_gate_kind *out, const rf_node *node,
                              rf_error *err)
{
    static const rf_gate_kind kinds[] = {
        [RF_OP_CONV] = RF_GATE_MATRIX,
        [RF_OP_CONV1D] = RF_GATE_MATRIX,
        [RF_OP_LINEAR] = RF_GATE_MATRIX,
        [RF_OP_POINTWISE] = RF_GATE_MATRIX,
        [RF_OP_GROUPNORM] = RF_GATE_NORM,
        [RF_OP_RELU] = RF_GATE_RELU,
        [RF_OP_MAXPOOL] = RF_GATE_MAXIMUM,
        [RF_OP_MAXPOOL1D] = RF_GATE_MAXIMUM,
        [RF_OP_AVGPOOL] = RF_GATE_AVERAGE,
        [RF_OP_AVGPOOL1D] = RF_GATE_AVERAGE,
        [RF_OP_GLOBALPOOL] = RF_GATE_AVERAGE,
        [RF_OP_ADD] = RF_GATE_ADD,
        [RF_OP_SCALE] = RF_GATE_SCALE,
    };
    if (node->op >= RF_COUNT(kinds) || kinds[node->op] == RF_GATE_INPUT)
        return rf_fail(
            err, RF_EINVAL,
            "layer '%s' is of the type %s, which cannot be certified",
            node->name, rf_op_names[node->op]);
    *out = kinds[node->op];
    return RF_OK;
}

static rf_status add_node(const builder *b, size_t index, rf_error *err)
{
    rf_circuit *c = b->circuit;
    const rf_node *node = &b->graph->nodes[index];
    rf_gate_kind kind;
    rf_tensor *weight, *bias;
    RF_TRY(gate_kind_of(&kind, node, err));
    RF_TRY(rf_node_bind(&weight, b->graph, node, RF_WEIGHT, b->model, err));
    RF_TRY(rf_node_bind(&bias, b->graph, node, RF_BIAS, b->model, err));

    rf_zone zone = zone_of(b, index);
    rf_extent out = node->extent;
    rf_span own = {0, out.channels};
    if (zone == RF_OPENS_ZONE || zone == RF_IN_ZONE)
        own =
            rf_share_of(out.channels, c->team.ranks->rank, c->team.ranks->size);
    out.channels = own.count;
    rf_gate *g = add_gate(c, kind, b->gate_of[node->from], out);
    g->zone = zone;
    g->with = kind == RF_GATE_ADD ? b->gate_of[node->with] : 0;
    set_window(g, node);
    g->roundings = g->down.size * g->across.size + 2;
    if (kind == RF_GATE_NORM) {
        g->groups = node->groups;
        g->epsilon = NORM_EPSILON;
        g = add_gate(c, RF_GATE_SCALE, c->count - 1, out);
    }
    b->gate_of[index] = c->count - 1;
    if (!weight)
        return RF_OK;
    RF_TRY(widen(&g->bias, bias, own, err));
    if (g->kind == RF_GATE_SCALE) {
        g->roundings = SCALE_ROUNDINGS;
        return widen(&g->scale, weight, own, err);
    }
    g->roundings =
        rf_tensor_cols(weight) + 2 + (weight->terms ? weight->terms + 2 : 0);
    g->winograd =
        node->op == RF_OP_CONV && node->size == 3 && node->stride == 1;
    return rf_matrix_load(g, &c->team, weight, err);
}

static rf_status add_scaling(rf_circuit *c, const rf_scaling *s, rf_error *err)
{
    rf_extent e = c->gates[0].out;
    if (s->each) {
        rf_gate *g = add_gate(c, RF_GATE_NORM, 0, e);
        g->groups = 1;
        g->epsilon = RF_EACH_EPSILON;
    }
    if (s->count <= 1 && s->mean[0] == 0 &&
        (s->count == 0 || s->deviation[0] == 1))
        return RF_OK;
    rf_gate *g = add_gate(c, RF_GATE_SCALE, 0, e);
    g->roundings = SCALE_ROUNDINGS;
    g->scale = rf_malloc(e.channels, sizeof *g->scale);
    g->bias = rf_malloc(e.channels, sizeof *g->bias);
    if (!g->scale || !g->bias)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < e.channels; i++) {
        g->scale[i] = 1 / s->deviation[i % s->count];
        g->bias[i] = -s->mean[i % s->count] * g->scale[i];
    }
    return RF_OK;
}

/* ---- The whole ----------------------------------------------------------- */

/* Intervals are exact through one matrix, and any scales on either side. */
static bool has_exact_intervals(const rf_circuit *c, size_t gate)
{
    size_t matrices = 0;
    for (const rf_gate *g = &c->gates[gate]; g != c->gates;
         g = &c->gates[g->from])
        if (g->kind != RF_GATE_SCALE &&
            (g->kind != RF_GATE_MATRIX || matrices++))
            return false;
    return true;
}

/* A ReLU's intervals are as tight as its input's. */
static void mark_loose_gates(rf_circuit *c)
{
    for (const rf_gate *g = c->gates; g < c->gates + c->count; g++) {
        rf_gate *source = &c->gates[g->from];
        if (source->kind == RF_GATE_RELU || rf_gate_is_sliced(source) ||
            has_exact_intervals(c, g->from))
            continue;
        if (g->kind == RF_GATE_MAXIMUM || g->kind == RF_GATE_NORM)
            source->tighten = RF_TIGHTEN_ALL;
        if (g->kind == RF_GATE_RELU && !source->tighten)
            source->tighten = RF_TIGHTEN_SIGNS;
    }
}

static rf_status prepare_to_gather(rf_circuit *c, rf_error *err)
{
    size_t largest = 0;
    for (const rf_gate *g = c->gates; g < c->gates + c->count; g++)
        largest = rf_max(largest, g->out.channels * g->pitch);
    c->gathered = rf_malloc(largest, sizeof *c->gathered);
    c->wishes = rf_malloc(c->team.ranks->size, sizeof *c->wishes);
    c->team.linger = rf_matrices_serve;
    c->team.context = c;
    return c->gathered && c->wishes ? RF_OK : rf_fail_nomem(err);
}

static rf_status build(const builder *b, const rf_scaling *scaling,
                       rf_error *err)
{
    rf_circuit *c = b->circuit;
    add_gate(c, RF_GATE_INPUT, 0, b->graph->nodes[0].extent);
    RF_TRY(add_scaling(c, scaling, err));
    b->gate_of[0] = c->count - 1;
    size_t values = c->values; /* as one rank alone would have them */
    for (size_t i = 1; i < b->graph->count; i++) {
        RF_TRY(add_node(b, i, err));
        values += rf_extent_values(b->graph->nodes[i].extent);
    }
    mark_loose_gates(c);
    for (const rf_gate *g = c->gates; g < c->gates + c->count; g++)
        c->most_cols = rf_max(c->most_cols, g->cols);
    c->block_rows =
        2 * rf_max(rf_min(MOST_BLOCK_ROWS, MOST_COEFFICIENTS / values) / 2, 1);
    return c->team.split == RF_SPLIT_FSDP ? prepare_to_gather(c, err) : RF_OK;
}

rf_status rf_circuit_create(rf_circuit **out, const rf_network *network,
                            const rf_model *model, rf_team team, rf_error *err)
{
    const rf_graph *graph = &network->graph;
    rf_openblas_take_one_thread();
    rf_circuit *c = rf_calloc(1, sizeof *c);
    if (!c)
        return rf_fail_nomem(err);
    c->team = team;
    c->team.pool = team.split == RF_SPLIT_ROWS ? team.pool : NULL;
    c->gates = rf_calloc(2 * graph->count, sizeof *c->gates);
    builder b = {c, graph, model, rf_malloc(graph->count, sizeof(size_t))};
    rf_status st = c->gates && b.gate_of ? build(&b, &network->scaling, err)
                                         : rf_fail_nomem(err);
    free(b.gate_of);
    if (st == RF_OK)
        *out = c;
    else
        rf_circuit_destroy(c);
    return st;
}

void rf_circuit_destroy(rf_circuit *circuit)
{
    if (!circuit)
        return;
    for (size_t i = 0; circuit->gates && i < circuit->count; i++) {
        free(circuit->gates[i].scale);
        free(circuit->gates[i].bias);
        free(circuit->gates[i].weights);
    }
    free(circuit->gates);
    free(circuit->gathered);
    free(circuit->wishes);
    free(circuit);
}
