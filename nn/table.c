/* Embeddings of tokens and of positions: rows looked up in a table. Of a table
 * that is held as terms, the rows are looked up in U diag(omega) and multiplied
 * by V. */
#include <string.h>

#include "nn/pass.h"

/* The row for each pixel of the micro-batch. */
static size_t row_at(const rf_pass *pass, const rf_step *s, size_t pixel)
{
    if (s->node->op == RF_OP_POSITIONS)
        return pixel % s->in.width;
    return rf_token_place(rf_pass_buffer(pass, s->x)[pixel], s->matrix.outputs);
}

void rf_table_forward(const rf_pass *pass, const rf_step *s)
{
    const rf_matrix *m = &s->matrix;
    size_t pixels = pass->samples * s->in.width;
    const float *v = pass->weights + s->weights[RF_WEIGHT];
    float *y = rf_pass_buffer(pass, s->y),
          *hidden = rf_pass_buffer(pass, m->hidden);
    if (s->node->op == RF_OP_POSITIONS)
        memcpy(y, rf_pass_buffer(pass, s->x), pixels * m->width * sizeof *y);
    else
        memset(y, 0, pixels * m->width * sizeof *y);

    for (size_t i = 0; i < pixels; i++) {
        size_t row = row_at(pass, s, i);
        if (!m->terms)
            rf_add_row(y + i * m->width, v + row * m->width, m->width);
        if (m->has_residual)
            rf_add_row(y + i * m->width,
                       pass->weights + m->residual + row * m->width, m->width);
        for (size_t term = 0; term < m->terms; term++)
            hidden[i * m->terms + term] =
                pass->weights[m->omega + term] *
                pass->weights[m->u + term * m->outputs + row];
    }
    if (m->terms)
        rf_pass_apply(pass, RF_SLOT_V,
                      (rf_gemm){.c = y,
                                .a = hidden,
                                .b = v,
                                .m = pixels,
                                .n = m->width,
                                .k = m->terms,
                                .accumulate = true});
}

void rf_table_backward(const rf_pass *pass, const rf_step *s)
{
    if (!s->trains[RF_WEIGHT])
        return;
    const rf_matrix *m = &s->matrix;
    size_t pixels = pass->samples * s->in.width;
    const float *dy = rf_pass_buffer(pass, s->dy);
    float *dv = pass->gradient + s->weights[RF_WEIGHT],
          *dhidden = rf_pass_buffer(pass, m->dhidden);
    if (m->terms) {
        rf_pass_gemm(pass, (rf_gemm){.c = dv,
                                     .a = rf_pass_buffer(pass, m->hidden),
                                     .b = dy,
                                     .m = m->terms,
                                     .n = m->width,
                                     .k = pixels,
                                     .transpose_a = true,
                                     .accumulate = true});
        rf_pass_gemm(pass, (rf_gemm){.c = dhidden,
                                     .a = dy,
                                     .b = pass->weights + s->weights[RF_WEIGHT],
                                     .m = pixels,
                                     .n = m->terms,
                                     .k = m->width,
                                     .transpose_b = true});
    }
    for (size_t i = 0; i < pixels; i++) {
        size_t row = row_at(pass, s, i);
        if (!m->terms)
            rf_add_row(dv + row * m->width, dy + i * m->width, m->width);
        for (size_t term = 0; term < m->terms; term++)
            pass->gradient[m->u + term * m->outputs + row] +=
                pass->weights[m->omega + term] * dhidden[i * m->terms + term];
    }
}
