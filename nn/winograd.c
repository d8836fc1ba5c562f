/* A 3 x 3 convolution by V, as kernels/tiles.h has it. Tiles go a run at a
 * time, so that their planes stay in cache.
 *
 * The input's gradient is the convolution of the output's by the reversed taps.
 * That one is linear in the taps too, which gives their gradient from the same
 * planes. */
#include "nn/pass.h"

/* The parts of a step's scratch, each a set of planes. */
typedef struct {
    float *taps;        /* (thin, width) */
    float *wide, *thin; /* (tiles, width) and (tiles, thin) */
} planes;

static planes planes_of(const rf_pass *pass, const rf_matrix *m,
                        const rf_workspace *work)
{
    planes p = {rf_pass_buffer(pass, work->scratch)};
    p.wide = p.taps + RF_PLANES * rf_plane_pitch(m->thin * m->width);
    p.thin = p.wide + RF_PLANES * rf_plane_pitch(m->run * m->width);
    return p;
}

/* The run from tile `first` on; past the last tile it is empty. */
static rf_tiles run_at(const rf_pass *pass, const rf_step *s, size_t first,
                       size_t channels)
{
    size_t total = pass->samples * rf_tiles_in_image(s->in.height, s->in.width);
    return (rf_tiles){s->in.height, s->in.width, channels, first,
                      rf_min(s->matrix.run, total - first)};
}

static void multiply_planes(const rf_pass *pass, rf_gemm g)
{
    for (size_t i = 0; i < RF_PLANES; i++) {
        rf_pass_apply(pass, RF_SLOT_V + i, g);
        g.a += rf_plane_pitch(g.m * g.k);
        g.b += rf_plane_pitch(g.k * g.n);
        g.c += rf_plane_pitch(g.m * g.n);
    }
}

void rf_winograd_forward(const rf_pass *pass, const rf_step *s, float *out)
{
    const rf_kernels *k = pass->kernels;
    const rf_matrix *m = &s->matrix;
    planes p = planes_of(pass, m, &s->forward);
    k->taps_to_planes(p.taps, pass->weights + s->weights[RF_WEIGHT],
                      m->thin * m->width, true);
    for (rf_tiles t = run_at(pass, s, 0, m->width); t.count;
         t = run_at(pass, s, t.first + t.count, m->width)) {
        k->windows_to_planes(p.wide, rf_pass_buffer(pass, s->x), &t);
        multiply_planes(pass,
                        (rf_gemm){p.thin, p.wide, p.taps, t.count, m->thin,
                                  m->width, .transpose_b = true});
        t.channels = m->thin;
        k->planes_to_blocks(out, p.thin, &t, false);
    }
}

static void differentiate_taps(const rf_pass *pass, const rf_step *s, planes p,
                               const float *dout)
{
    const rf_kernels *k = pass->kernels;
    const rf_matrix *m = &s->matrix;
    for (rf_tiles t = run_at(pass, s, 0, m->thin); t.count;
         t = run_at(pass, s, t.first + t.count, m->thin)) {
        k->windows_to_planes(p.thin, dout, &t);
        t.channels = m->width;
        k->blocks_to_planes(p.wide, rf_pass_buffer(pass, s->x), &t);
        multiply_planes(pass, (rf_gemm){p.taps, p.thin, p.wide, m->thin,
                                        m->width, t.count, .transpose_a = true,
                                        .accumulate = t.first > 0});
    }
    k->planes_to_taps(pass->gradient + s->weights[RF_WEIGHT], p.taps,
                      m->thin * m->width);
}

static void differentiate_input(const rf_pass *pass, const rf_step *s, planes p,
                                const float *dout)
{
    const rf_kernels *k = pass->kernels;
    const rf_matrix *m = &s->matrix;
    k->taps_to_planes(p.taps, pass->weights + s->weights[RF_WEIGHT],
                      m->thin * m->width, false);
    for (rf_tiles t = run_at(pass, s, 0, m->thin); t.count;
         t = run_at(pass, s, t.first + t.count, m->thin)) {
        k->windows_to_planes(p.thin, dout, &t);
        multiply_planes(pass, (rf_gemm){p.wide, p.thin, p.taps, t.count,
                                        m->width, m->thin});
        t.channels = m->width;
        k->planes_to_blocks(rf_pass_buffer(pass, s->dx.buffer), p.wide, &t,
                            s->dx.accumulate);
    }
}

void rf_winograd_backward(const rf_pass *pass, const rf_step *s,
                          const float *dout)
{
    planes p = planes_of(pass, &s->matrix, &s->backward);
    if (s->trains[RF_WEIGHT])
        differentiate_taps(pass, s, p, dout);
    if (s->dx.buffer != RF_NO_BUFFER)
        differentiate_input(pass, s, p, dout);
}
