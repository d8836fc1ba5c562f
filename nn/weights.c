#include "nn/weights.h"

#include <string.h>

#include "core/memory.h"

/* One description of the layouts serves both directions. */
typedef struct {
    float *packed;
    bool packing;
} mover;

/* Moves `count` values that are contiguous when packed and `stride` apart in
 * the shard. */
static void move(mover m, size_t offset, float *plain, size_t stride,
                 size_t count)
{
    float *packed = m.packed + offset;
    if (m.packing)
        for (size_t i = 0; i < count; i++)
            packed[i] = plain[i * stride];
    else
        for (size_t i = 0; i < count; i++)
            plain[i * stride] = packed[i];
}

/* V is (thin, channels, taps) in the shard. Packed, it is (thin, taps,
 * channels), or in blocks (taps, thin, channels) with the taps reversed. */
static void move_matrix(mover m, const rf_step *s, const rf_tensor *t)
{
    const rf_matrix *matrix = &s->matrix;
    size_t taps = matrix->taps, channels = rf_tensor_cols(t) / taps;
    for (size_t row = 0; row < matrix->thin; row++)
        for (size_t tap = 0; tap < taps; tap++) {
            size_t place = matrix->blocks > 1
                               ? (taps - 1 - tap) * matrix->thin + row
                               : row * taps + tap;
            move(m, s->weights[RF_WEIGHT] + place * channels,
                 rf_tensor_v(t) + row * channels * taps + tap, taps, channels);
        }
    for (size_t i = 0; i < matrix->terms; i++)
        move(m, matrix->u + i * matrix->outputs, rf_tensor_u(t) + i,
             matrix->terms, matrix->outputs);
}

/* From (outputs, channels, taps) in bfloat16, the upper half of a float, to
 * (outputs, taps, channels). */
static void widen_residual(float *packed, const rf_matrix *m,
                           const uint16_t *residual)
{
    for (size_t row = 0; row < m->outputs; row++, residual += m->width)
        for (size_t tap = 0; tap < m->taps; tap++)
            for (size_t at = tap; at < m->width; at += m->taps) {
                uint32_t bits = (uint32_t)residual[at] << 16;
                memcpy(packed++, &bits, sizeof bits);
            }
}

static void move_tensor(mover m, const rf_step *s, rf_parameter which,
                        const rf_tensor *t)
{
    if (which == RF_WEIGHT && s->matrix.outputs)
        move_matrix(m, s, t);
    else
        move(m, s->weights[which], t->data, 1, s->out.channels);
    if (m.packing && t->terms)
        move(m, s->matrix.omega, t->omega, 1, t->terms);
    if (m.packing && t->terms && s->matrix.has_residual)
        widen_residual(m.packed + s->matrix.residual, &s->matrix, t->residual);
}

static void move_all(mover m, const rf_program *program, const rf_model *shard)
{
    for (const rf_step *s = program->steps;
         s < program->steps + program->step_count; s++)
        for (rf_parameter which = RF_WEIGHT;
             which <= RF_BIAS && rf_step_has(s, which); which++)
            if (m.packing || s->trains[which])
                move_tensor(m, s, which, &shard->tensors[s->tensors[which]]);
}

static rf_status fetch_tensor(float *weights, const rf_step *s,
                              rf_parameter which, rf_tensor t,
                              rf_supply_fn *supply, void *context,
                              rf_error *err)
{
    void *room = t.data ? NULL : rf_malloc(rf_tensor_bytes(&t, 0), 1);
    rf_status st = t.data || room ? RF_OK : rf_fail_nomem(err);
    if (st == RF_OK && room && !supply)
        st = rf_tensor_read(room, &t, (rf_span){0, rf_tensor_values(&t, 0)},
                            err);
    t.data = room ? room : t.data;
    if (st == RF_OK && supply)
        st = supply(t.data, s->tensors[which], context, err);
    if (st == RF_OK)
        move_tensor((mover){weights, true}, s, which, &t);
    free(room);
    return st;
}

rf_status rf_weights_fetch(float **out, const rf_program *program,
                           const rf_model *model, rf_supply_fn *supply,
                           void *context, rf_error *err)
{
    float *weights = rf_calloc(program->weight_floats, sizeof *weights);
    rf_status st = weights ? RF_OK : rf_fail_nomem(err);
    for (const rf_step *s = program->steps;
         s < program->steps + program->step_count; s++)
        for (rf_parameter which = RF_WEIGHT;
             st == RF_OK && which <= RF_BIAS && rf_step_has(s, which); which++)
            st = fetch_tensor(weights, s, which,
                              model->tensors[s->tensors[which]], supply,
                              context, err);
    if (st == RF_OK)
        *out = weights;
    else
        free(weights);
    return st;
}

float *rf_weights_pack(const rf_program *program, const rf_model *shard)
{
    float *weights = rf_calloc(program->weight_floats, sizeof *weights);
    if (weights)
        move_all((mover){weights, true}, program, shard);
    return weights;
}

void rf_weights_unpack(rf_model *shard, const rf_program *program,
                       float *values)
{
    move_all((mover){values, false}, program, shard);
}
