#include "certify/matrices.h"

#include <math.h>
#include <string.h>

#include "core/memory.h"

rf_span rf_share_of(size_t count, size_t rank, size_t ranks)
{
    size_t first = count * rank / ranks;
    return (rf_span){first, count * (rank + 1) / ranks - first};
}

/* ---- Loading ------------------------------------------------------------- */

/* A row on its way from PyTorch's (channels, taps) to the gate's order. */
typedef struct {
    const rf_gate *gate;
    double *row;
    rf_span cols; /* of the tensor */
    float *scratch;
} loading;

static void add_row(const loading *l, const float *values, double times)
{
    const rf_gate *g = l->gate;
    size_t taps = g->down.size * g->across.size;
    for (size_t tap = 0, at = 0; tap < taps; tap++)
        for (size_t i = tap; i < g->cols; i += taps, at++) {
            l->row[at] += times * values[i];
            if (g->pitch > g->cols)
                l->row[g->cols + at] += fabs(times * values[i]);
        }
}

static rf_status load_row(const loading *l, const rf_tensor *t, size_t row,
                          rf_error *err)
{
    size_t cols = rf_tensor_cols(t);
    rf_span span = {row * cols + l->cols.first, l->cols.count};
    for (size_t i = 0; i < t->terms; i++)
        add_row(l, rf_tensor_v(t) + i * cols + l->cols.first,
                (double)rf_tensor_u(t)[row * t->terms + i] * t->omega[i]);
    if (t->terms && !t->residual)
        return RF_OK;
    if (t->terms)
        rf_dtype_decode(l->scratch, t->residual + span.first, RF_BF16,
                        span.count);
    else
        RF_TRY(rf_tensor_read(l->scratch, t, span, err));
    if (!isfinite(rf_sum_squares(l->scratch, span.count)))
        return rf_fail(err, RF_EINVAL, "tensor '%s' is not finite in row %zu",
                       t->name, row);
    add_row(l, l->scratch, 1);
    return RF_OK;
}

rf_status rf_matrix_load(rf_gate *gate, const rf_team *team, const rf_tensor *t,
                         rf_error *err)
{
    const rf_collectives *ranks = team->ranks;
    rf_span rows = {0, rf_tensor_rows(t)}, cols = {0, rf_tensor_cols(t)};
    if (team->split == RF_SPLIT_FSDP || gate->zone == RF_OPENS_ZONE)
        rows = rf_share_of(rows.count, ranks->rank, ranks->size);
    if (gate->zone == RF_CLOSES_ZONE)
        cols = rf_share_of(cols.count, ranks->rank, ranks->size);
    gate->cols = cols.count;
    gate->pitch = t->terms ? 2 * cols.count : cols.count;
    gate->weights = rf_calloc(rows.count * gate->pitch, sizeof(double));
    loading l = {gate, gate->weights, cols,
                 rf_malloc(cols.count, sizeof(float))};
    rf_status st = l.row && l.scratch ? RF_OK : rf_fail_nomem(err);
    for (size_t i = 0; st == RF_OK && i < rows.count; i++, l.row += gate->pitch)
        st = load_row(&l, t, rows.first + i, err);
    free(l.scratch);
    return st;
}

/* ---- Gathering ----------------------------------------------------------- */

static rf_status deliver(rf_circuit *c, const rf_gate *g, size_t to,
                         rf_error *err)
{
    const rf_collectives *ranks = c->team.ranks;
    for (size_t from = 0; from < ranks->size; from++) {
        rf_span rows = rf_share_of(g->out.channels, from, ranks->size);
        size_t bytes = rows.count * g->pitch * sizeof(double);
        double *place = c->gathered + rows.first * g->pitch;
        if (from == to && to == ranks->rank)
            memcpy(place, g->weights, bytes);
        RF_TRY(rf_ranks_move(ranks, to == ranks->rank ? place : g->weights,
                             bytes, from, to, err));
    }
    return RF_OK;
}

/* Each rank names the gate that it wants, or 0, and gets it. So ranks need not
 * be at the same gate, or have as many blocks. */
static rf_status exchange(bool *wanted, rf_circuit *c, size_t gate,
                          rf_error *err)
{
    const rf_collectives *ranks = c->team.ranks;
    for (size_t rank = 0; rank < ranks->size; rank++)
        c->wishes[rank] = rank == ranks->rank ? (double)gate : 0;
    RF_TRY(rf_ranks_maximum(ranks, c->wishes, ranks->size, err));
    *wanted = false;
    for (size_t rank = 0; rank < ranks->size; rank++)
        if (c->wishes[rank] > 0) {
            RF_TRY(deliver(c, &c->gates[(size_t)c->wishes[rank]], rank, err));
            *wanted = true;
        }
    c->held = gate;
    return RF_OK;
}

rf_status rf_matrix_get(const double **out, rf_circuit *circuit,
                        const rf_gate *gate, rf_error *err)
{
    size_t index = (size_t)(gate - circuit->gates);
    *out = circuit->gathered ? circuit->gathered : gate->weights;
    return circuit->gathered && circuit->held != index
               ? exchange(&(bool){false}, circuit, index, err)
               : RF_OK;
}

rf_status rf_matrices_serve(void *circuit, rf_error *err)
{
    for (bool wanted = true; wanted;)
        RF_TRY(exchange(&wanted, circuit, 0, err));
    return RF_OK;
}
