#include "nn/pass.h"

#include <math.h>

static rf_norm norm_of(const rf_pass *pass, const rf_step *s, size_t sample,
                       const rf_workspace *work)
{
    size_t at = sample * rf_extent_values(s->in);
    return (rf_norm){
        .pixels = rf_extent_pixels(s->in),
        .channels = s->in.channels,
        .groups = s->node->groups,
        .relu = s->relu,
        .x = rf_pass_buffer(pass, s->x) + at,
        .gamma = pass->weights + s->weights[RF_WEIGHT],
        .beta = pass->weights + s->weights[RF_BIAS],
        .residual = s->with ? rf_pass_buffer(pass, s->with) + at : NULL,
        .y = rf_pass_buffer(pass, s->y) + at,
        .moments =
            rf_pass_buffer(pass, s->moments) + sample * 2 * s->node->groups,
        .scratch = rf_pass_buffer(pass, work->scratch),
    };
}

static void norm_forward(const rf_pass *pass, const rf_step *s)
{
    for (size_t i = 0; i < pass->samples; i++) {
        rf_norm norm = norm_of(pass, s, i, &s->forward);
        pass->kernels->norm_forward(&norm);
    }
}

static void norm_backward(const rf_pass *pass, const rf_step *s)
{
    for (size_t i = 0; i < pass->samples; i++) {
        size_t at = i * rf_extent_values(s->in);
        rf_norm norm = norm_of(pass, s, i, &s->backward);
        rf_norm_gradients gradients = {
            .dy = rf_pass_buffer(pass, s->dy) + at,
            .dx = rf_pass_buffer(pass, s->dx.buffer) + at,
            .accumulate = s->dx.accumulate,
            .dgamma = pass->gradient + s->weights[RF_WEIGHT],
            .dbeta = pass->gradient + s->weights[RF_BIAS],
        };
        pass->kernels->norm_backward(&gradients, &norm);
    }
}

/* A sum or a ReLU that no norm took in. */
static void plain_forward(const rf_pass *pass, const rf_step *s)
{
    const float *x = rf_pass_buffer(pass, s->x),
                *with = rf_pass_buffer(pass, s->with);
    float *y = rf_pass_buffer(pass, s->y);
    size_t count = pass->samples * rf_extent_values(s->out);
    for (size_t i = 0; i < count; i++)
        y[i] = s->with ? x[i] + with[i] : x[i] < 0 ? 0 : x[i];
}

/* Sends dy on as it is, or with `gated` only where y is positive. */
static void hand_back(const rf_pass *pass, const rf_step *s, rf_sink sink,
                      bool gated)
{
    if (sink.buffer == RF_NO_BUFFER || sink.buffer == s->dy)
        return;
    const float *dy = rf_pass_buffer(pass, s->dy),
                *y = rf_pass_buffer(pass, s->y);
    float *dx = rf_pass_buffer(pass, sink.buffer);
    size_t count = pass->samples * rf_extent_values(s->out);
    for (size_t i = 0; i < count; i++) {
        float gradient = dy[i];
        if (gated && y[i] <= 0)
            gradient = 0;
        dx[i] = sink.accumulate ? dx[i] + gradient : gradient;
    }
}

static bool is_plain(rf_op op)
{
    return op == RF_OP_RELU || op == RF_OP_ADD;
}

void rf_pass_forward(const rf_pass *pass)
{
    for (size_t i = 0; i < pass->program->step_count; i++) {
        const rf_step *s = &pass->program->steps[i];
        if (rf_op_has_matrix(s->node->op))
            rf_matrix_forward(pass, s);
        else if (s->node->op == RF_OP_GROUPNORM)
            norm_forward(pass, s);
        else if (is_plain(s->node->op))
            plain_forward(pass, s);
        else
            rf_pooling_forward(pass, s);
    }
}

void rf_pass_backward(const rf_pass *pass)
{
    for (size_t i = pass->program->step_count; i-- > 0;) {
        const rf_step *s = &pass->program->steps[i];
        if (s->dy == RF_NO_BUFFER)
            continue;
        if (rf_op_has_matrix(s->node->op))
            rf_matrix_backward(pass, s);
        else if (s->node->op == RF_OP_GROUPNORM)
            norm_backward(pass, s);
        else if (is_plain(s->node->op))
            hand_back(pass, s, s->dx, s->relu);
        else
            rf_pooling_backward(pass, s);
        hand_back(pass, s, s->dwith, false);
    }
}

void rf_pass_score(rf_score *score, const rf_pass *pass, const uint32_t *labels,
                   double weight)
{
    const rf_program *program = pass->program;
    size_t classes = program->steps[program->step_count - 1].out.channels;
    for (size_t i = 0; i < pass->samples; i++) {
        const float *logits =
            rf_pass_buffer(pass, program->logits) + i * classes;
        size_t best = 0;
        for (size_t c = 1; c < classes; c++)
            best = logits[c] > logits[best] ? c : best;
        double total = 0;
        for (size_t c = 0; c < classes; c++)
            total += expf(logits[c] - logits[best]);
        score->loss += log(total) + logits[best] - logits[labels[i]];
        score->correct += best == labels[i] && isfinite(total);

        if (program->dlogits == RF_NO_BUFFER)
            continue;
        float *dlogits = rf_pass_buffer(pass, program->dlogits) + i * classes;
        for (size_t c = 0; c < classes; c++)
            dlogits[c] =
                (float)(weight * (expf(logits[c] - logits[best]) / total -
                                  (c == labels[i])));
    }
}
