/* Linear layers and convolutions, whole or as terms, as matrix products over a
 * micro-batch. A dense weight is never formed from terms. A residual is one
 * more product with the same patches. */
#include "nn/pass.h"

static void unfold(const rf_pass *pass, const rf_step *s, float *patches,
                   const float *images, const rf_workspace *work)
{
    const rf_window *w = &s->window;
    for (size_t i = 0; i < pass->samples; i++)
        pass->kernels->unfold(patches + i * rf_window_patches(w),
                              images + i * w->height * w->width * w->channels,
                              w, rf_pass_buffer(pass, work->scratch));
}

static void fold(const rf_pass *pass, const rf_step *s, float *images,
                 const float *patches, bool accumulate)
{
    const rf_window *w = &s->window;
    for (size_t i = 0; i < pass->samples; i++)
        pass->kernels->fold(images + i * w->height * w->width * w->channels,
                            patches + i * rf_window_patches(w), w, accumulate);
}

/* The product with V is (rows, width) by (width, blocks * thin). */
static size_t rows_of(const rf_pass *pass, const rf_step *s)
{
    return pass->samples *
           rf_extent_pixels(s->matrix.method == RF_KN2ROW ? s->in : s->out);
}

static void convolve(const rf_pass *pass, const rf_step *s, float *out)
{
    const rf_matrix *m = &s->matrix;
    const float *x = rf_pass_buffer(pass, s->x);
    float *patches = rf_pass_buffer(pass, s->forward.patches);
    if (m->method == RF_IM2COL)
        unfold(pass, s, patches, x, &s->forward);
    rf_pass_apply(pass, RF_SLOT_V,
                  (rf_gemm){
                      .c = m->method == RF_KN2ROW ? patches : out,
                      .a = m->method == RF_IM2COL ? patches : x,
                      .b = pass->weights + s->weights[RF_WEIGHT],
                      .m = rows_of(pass, s),
                      .n = m->blocks * m->thin,
                      .k = m->width,
                      .transpose_b = true,
                  });
    if (m->method == RF_KN2ROW)
        fold(pass, s, out, patches, false);
}

/* `dout` is that of the product with V: under kn2row, already unfolded. */
static void differentiate_v(const rf_pass *pass, const rf_step *s,
                            const float *dout)
{
    const rf_matrix *m = &s->matrix;
    const float *x = rf_pass_buffer(pass, s->x);
    float *patches = rf_pass_buffer(pass, s->backward.patches);
    if (m->method == RF_IM2COL) {
        unfold(pass, s, patches, x, &s->backward);
        x = patches;
    }
    rf_pass_gemm(pass, (rf_gemm){
                           .c = pass->gradient + s->weights[RF_WEIGHT],
                           .a = dout,
                           .b = x,
                           .m = m->blocks * m->thin,
                           .n = m->width,
                           .k = rows_of(pass, s),
                           .transpose_a = true,
                           .accumulate = true,
                       });
}

static void convolve_backward(const rf_pass *pass, const rf_step *s,
                              const float *dout)
{
    const rf_matrix *m = &s->matrix;
    float *patches = rf_pass_buffer(pass, s->backward.patches);
    if (m->method == RF_KN2ROW) {
        unfold(pass, s, patches, dout, &s->backward);
        dout = patches;
    }
    if (s->trains[RF_WEIGHT])
        differentiate_v(pass, s, dout);

    if (s->dx.buffer == RF_NO_BUFFER)
        return;
    float *dx = rf_pass_buffer(pass, s->dx.buffer);
    bool folds = m->method == RF_IM2COL;
    rf_pass_gemm(pass, (rf_gemm){
                           .c = folds ? patches : dx,
                           .a = dout,
                           .b = pass->weights + s->weights[RF_WEIGHT],
                           .m = rows_of(pass, s),
                           .n = m->width,
                           .k = m->blocks * m->thin,
                           .accumulate = !folds && s->dx.accumulate,
                       });
    if (m->has_residual)
        rf_pass_gemm(pass, (rf_gemm){.c = folds ? patches : dx,
                                     .a = rf_pass_buffer(pass, s->dy),
                                     .b = pass->weights + m->residual,
                                     .m = rows_of(pass, s),
                                     .n = m->width,
                                     .k = m->outputs,
                                     .accumulate = true});
    if (folds)
        fold(pass, s, dx, patches, s->dx.accumulate);
}

/* Top-n's multipliers are all 1. */
static void scale_terms(float *restrict hidden, const rf_pass *pass,
                        const rf_matrix *m, size_t pixels)
{
    const float *omega = pass->weights + m->omega;
    size_t ones = 0;
    while (ones < m->terms && omega[ones] == 1)
        ones++;
    for (size_t i = 0; ones < m->terms && i < pixels; i++)
        for (size_t term = ones; term < m->terms; term++)
            hidden[i * m->terms + term] *= omega[term];
}

void rf_matrix_forward(const rf_pass *pass, const rf_step *s)
{
    const rf_matrix *m = &s->matrix;
    size_t pixels = pass->samples * rf_extent_pixels(s->out),
           outputs = s->out.channels;
    float *y = rf_pass_buffer(pass, s->y),
          *hidden = rf_pass_buffer(pass, m->hidden);
    (m->method == RF_WINOGRAD ? rf_winograd_forward
                              : convolve)(pass, s, m->terms ? hidden : y);
    scale_terms(hidden, pass, m, pixels);
    if (m->terms)
        rf_pass_apply(pass, RF_SLOT_U,
                      (rf_gemm){.c = y,
                                .a = hidden,
                                .b = pass->weights + m->u,
                                .m = pixels,
                                .n = outputs,
                                .k = m->terms});
    if (m->has_residual)
        rf_pass_apply(
            pass, RF_SLOT_RESIDUAL,
            (rf_gemm){.c = y,
                      .a = rf_pass_buffer(pass, m->method == RF_IM2COL
                                                    ? s->forward.patches
                                                    : s->x),
                      .b = pass->weights + m->residual,
                      .m = pixels,
                      .n = outputs,
                      .k = m->width,
                      .transpose_b = true,
                      .accumulate = true});
    for (size_t i = 0; s->node->bias && i < pixels; i++)
        rf_add_row(y + i * outputs, pass->weights + s->weights[RF_BIAS],
                   outputs);
}

void rf_matrix_backward(const rf_pass *pass, const rf_step *s)
{
    const rf_matrix *m = &s->matrix;
    size_t pixels = pass->samples * rf_extent_pixels(s->out),
           outputs = s->out.channels;
    float *dy = rf_pass_buffer(pass, s->dy),
          *dhidden = rf_pass_buffer(pass, m->dhidden);
    for (size_t i = 0; s->trains[RF_BIAS] && i < pixels; i++)
        rf_add_row(pass->gradient + s->weights[RF_BIAS], dy + i * outputs,
                   outputs);
    if (m->terms && s->trains[RF_WEIGHT])
        rf_pass_gemm(pass, (rf_gemm){
                               .c = pass->gradient + m->u,
                               .a = rf_pass_buffer(pass, m->hidden),
                               .b = dy,
                               .m = m->terms,
                               .n = outputs,
                               .k = pixels,
                               .transpose_a = true,
                               .accumulate = true,
                           });
    if (m->terms)
        rf_pass_gemm(pass, (rf_gemm){
                               .c = dhidden,
                               .a = dy,
                               .b = pass->weights + m->u,
                               .m = pixels,
                               .n = m->terms,
                               .k = outputs,
                               .transpose_b = true,
                           });
    scale_terms(dhidden, pass, m, pixels);
    (m->method == RF_WINOGRAD ? rf_winograd_backward : convolve_backward)(
        pass, s, m->terms ? dhidden : dy);
}
