/* Causal attention, one head of one sample at a time, as matrix products.
 * Queries go in bands, each against only the keys that it can see, which saves
 * up to half of the work. */
#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "nn/pass.h"

/* The arrays (length, depth) of the scratch. O is the output, or on the way
 * back its gradient. */
enum { Q, K, V, O, DQ, DK, DV, ARRAYS };
_Static_assert(ARRAYS == RF_ATTENTION_ARRAYS, "the program plans for these");

typedef struct {
    size_t length, depth, channels; /* the last is of all the heads */
    size_t in, out;                 /* where it begins in x and in y */
    float *arrays[ARRAYS];
    float *weights;  /* (length, length), of which each band fills a part */
    float *dweights; /* of one band */
} head;

/* From x or y to a head's own array. */
static void gather(float *array, const float *from, size_t pitch, const head *h)
{
    for (size_t i = 0; i < h->length; i++)
        memcpy(array + i * h->depth, from + i * pitch,
               h->depth * sizeof *array);
}

static void scatter(float *to, size_t pitch, const float *array, const head *h,
                    bool accumulate)
{
    for (size_t i = 0; i < h->length; i++, to += pitch, array += h->depth)
        if (accumulate)
            rf_add_row(to, array, h->depth);
        else
            memcpy(to, array, h->depth * sizeof *to);
}

/* The micro-batch's index-th head, with its Q, K and V filled in. */
static head load_head(const rf_pass *pass, const rf_step *s, size_t index,
                      const rf_workspace *work)
{
    size_t heads = s->node->heads;
    head h = {s->in.width, s->out.channels / heads, s->out.channels};
    h.in = index / heads * rf_extent_values(s->in) + index % heads * h.depth;
    h.out = index / heads * rf_extent_values(s->out) + index % heads * h.depth;
    h.weights = rf_pass_buffer(pass, s->memo) + index * h.length * h.length;
    float *scratch = rf_pass_buffer(pass, work->scratch);
    for (size_t i = 0; i < ARRAYS; i++, scratch += h.length * h.depth)
        h.arrays[i] = scratch;
    h.dweights = scratch;
    for (size_t i = Q; i <= V; i++)
        gather(h.arrays[i], rf_pass_buffer(pass, s->x) + h.in + i * h.channels,
               3 * h.channels, &h);
    return h;
}

static rf_softmax band_at(const head *h, size_t first)
{
    size_t rows = rf_min(RF_ATTENTION_BAND, h->length - first);
    return (rf_softmax){h->weights + first * h->length, rows, first + rows,
                        1 / sqrtf((float)h->depth)};
}

/* A band's three products, between its `own` rows of one array (rows, depth),
 * the rows `seen` of another (cols, depth), and its `pairs` (rows, cols). */
static void compare(const rf_pass *pass, float *pairs, const float *own,
                    const float *seen, const rf_softmax *band, size_t depth)
{
    rf_pass_apply(pass, RF_SLOT_NONE,
                  (rf_gemm){pairs, own, seen, band->rows, band->cols, depth,
                            .transpose_b = true});
}

static void mix(const rf_pass *pass, float *own, const float *pairs,
                const float *seen, const rf_softmax *band, size_t depth)
{
    rf_pass_apply(pass, RF_SLOT_NONE,
                  (rf_gemm){own, pairs, seen, band->rows, depth, band->cols});
}

static void credit(const rf_pass *pass, float *seen, const float *pairs,
                   const float *own, const rf_softmax *band, size_t depth)
{
    rf_pass_gemm(pass,
                 (rf_gemm){seen, pairs, own, band->cols, depth, band->rows,
                           .transpose_a = true, .accumulate = true});
}

void rf_attention_forward(const rf_pass *pass, const rf_step *s)
{
    for (size_t i = 0; i < pass->samples * s->node->heads; i++) {
        head h = load_head(pass, s, i, &s->forward);
        float **a = h.arrays;
        for (size_t first = 0; first < h.length; first += RF_ATTENTION_BAND) {
            rf_softmax band = band_at(&h, first);
            size_t own = first * h.depth;
            compare(pass, band.weights, a[Q] + own, a[K], &band, h.depth);
            pass->kernels->softmax_forward(&band);
            mix(pass, a[O] + own, band.weights, a[V], &band, h.depth);
        }
        scatter(rf_pass_buffer(pass, s->y) + h.out, h.channels, a[O], &h,
                false);
    }
}

void rf_attention_backward(const rf_pass *pass, const rf_step *s)
{
    for (size_t i = 0; i < pass->samples * s->node->heads; i++) {
        head h = load_head(pass, s, i, &s->backward);
        float **a = h.arrays, *dx = rf_pass_buffer(pass, s->dx.buffer) + h.in;
        gather(a[O], rf_pass_buffer(pass, s->dy) + h.out, h.channels, &h);
        memset(a[DK], 0, 2 * h.length * h.depth * sizeof(float)); /* and DV */
        for (size_t first = 0; first < h.length; first += RF_ATTENTION_BAND) {
            rf_softmax band = band_at(&h, first);
            size_t own = first * h.depth;
            credit(pass, a[DV], band.weights, a[O] + own, &band, h.depth);
            compare(pass, h.dweights, a[O] + own, a[V], &band, h.depth);
            pass->kernels->softmax_backward(h.dweights, &band);
            mix(pass, a[DQ] + own, h.dweights, a[K], &band, h.depth);
            credit(pass, a[DK], h.dweights, a[Q] + own, &band, h.depth);
        }
        for (size_t part = Q; part <= V; part++)
            scatter(dx + part * h.channels, 3 * h.channels, a[DQ + part], &h,
                    s->dx.accumulate);
    }
}
