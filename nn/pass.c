#include "nn/pass.h"

#include <math.h>

static rf_norm norm_of(const rf_pass *pass, const rf_step *s, size_t sample,
                       const rf_workspace *work)
{
    size_t at = sample * rf_extent_values(s->in);
    size_t groups = s->node->op == RF_OP_LAYERNORM ? rf_extent_pixels(s->in)
                                                   : s->node->groups;
    return (rf_norm){
        .pixels = rf_extent_pixels(s->in),
        .channels = s->in.channels,
        .groups = groups,
        .relu = s->relu,
        .x = rf_pass_buffer(pass, s->x) + at,
        .gamma = pass->weights + s->weights[RF_WEIGHT],
        .beta = pass->weights + s->weights[RF_BIAS],
        .residual = s->with ? rf_pass_buffer(pass, s->with) + at : NULL,
        .y = rf_pass_buffer(pass, s->y) + at,
        .moments = rf_pass_buffer(pass, s->memo) + sample * 2 * groups,
        .scratch = rf_pass_buffer(pass, work->scratch),
    };
}

static void norm_forward(const rf_pass *pass, const rf_step *s)
{
    for (size_t i = 0; i < pass->samples; i++) {
        rf_norm norm = norm_of(pass, s, i, &s->forward);
        if (s->node->op == RF_OP_LAYERNORM)
            pass->kernels->layernorm_forward(&norm);
        else
            pass->kernels->norm_forward(&norm);
    }
}

static float *gradient_of(const rf_pass *pass, const rf_step *s,
                          rf_parameter which)
{
    return s->trains[which] ? pass->gradient + s->weights[which] : NULL;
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
            .dgamma = gradient_of(pass, s, RF_WEIGHT),
            .dbeta = gradient_of(pass, s, RF_BIAS),
        };
        if (s->node->op == RF_OP_LAYERNORM)
            pass->kernels->layernorm_backward(&gradients, &norm);
        else
            pass->kernels->norm_backward(&gradients, &norm);
    }
}

static void scale_forward(const rf_pass *pass, const rf_step *s)
{
    const float *x = rf_pass_buffer(pass, s->x),
                *weight = pass->weights + s->weights[RF_WEIGHT],
                *bias = pass->weights + s->weights[RF_BIAS];
    float *y = rf_pass_buffer(pass, s->y);
    size_t count = pass->samples * rf_extent_values(s->in);
    for (size_t at = 0; at < count; at += s->in.channels)
        for (size_t c = 0; c < s->in.channels; c++)
            y[at + c] = x[at + c] * weight[c] + bias[c];
}

static void scale_backward(const rf_pass *pass, const rf_step *s)
{
    const float *x = rf_pass_buffer(pass, s->x),
                *dy = rf_pass_buffer(pass, s->dy),
                *weight = pass->weights + s->weights[RF_WEIGHT];
    float *dx = rf_pass_buffer(pass, s->dx.buffer),
          *dweight = gradient_of(pass, s, RF_WEIGHT),
          *dbias = gradient_of(pass, s, RF_BIAS);
    for (size_t i = 0; i < pass->samples * rf_extent_values(s->in); i++) {
        size_t c = i % s->in.channels;
        if (dweight)
            dweight[c] += dy[i] * x[i];
        if (dbias)
            dbias[c] += dy[i];
        dx[i] = dy[i] * weight[c] + (s->dx.accumulate ? dx[i] : 0);
    }
}

static void gelu_forward(const rf_pass *pass, const rf_step *s)
{
    pass->kernels->gelu_forward(rf_pass_buffer(pass, s->y),
                                rf_pass_buffer(pass, s->x),
                                pass->samples * rf_extent_values(s->in));
}

static void gelu_backward(const rf_pass *pass, const rf_step *s)
{
    pass->kernels->gelu_backward(
        rf_pass_buffer(pass, s->dx.buffer), rf_pass_buffer(pass, s->dy),
        rf_pass_buffer(pass, s->x), pass->samples * rf_extent_values(s->in),
        s->dx.accumulate);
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

static void plain_backward(const rf_pass *pass, const rf_step *s)
{
    hand_back(pass, s, s->dx, s->relu);
}

static void positions_backward(const rf_pass *pass, const rf_step *s)
{
    rf_table_backward(pass, s);
    plain_backward(pass, s);
}

static const struct {
    void (*forward)(const rf_pass *pass, const rf_step *s);
    void (*backward)(const rf_pass *pass, const rf_step *s);
} routines[] = {
    [RF_OP_CONV] = {rf_matrix_forward, rf_matrix_backward},
    [RF_OP_CONV1D] = {rf_matrix_forward, rf_matrix_backward},
    [RF_OP_LINEAR] = {rf_matrix_forward, rf_matrix_backward},
    [RF_OP_POINTWISE] = {rf_matrix_forward, rf_matrix_backward},
    [RF_OP_EMBEDDING] = {rf_table_forward, rf_table_backward},
    [RF_OP_POSITIONS] = {rf_table_forward, positions_backward},
    [RF_OP_GROUPNORM] = {norm_forward, norm_backward},
    [RF_OP_LAYERNORM] = {norm_forward, norm_backward},
    [RF_OP_SCALE] = {scale_forward, scale_backward},
    [RF_OP_RELU] = {plain_forward, plain_backward},
    [RF_OP_ADD] = {plain_forward, plain_backward},
    [RF_OP_GELU] = {gelu_forward, gelu_backward},
    [RF_OP_ATTENTION] = {rf_attention_forward, rf_attention_backward},
    [RF_OP_MAXPOOL] = {rf_pooling_forward, rf_pooling_backward},
    [RF_OP_MAXPOOL1D] = {rf_pooling_forward, rf_pooling_backward},
    [RF_OP_AVGPOOL] = {rf_pooling_forward, rf_pooling_backward},
    [RF_OP_AVGPOOL1D] = {rf_pooling_forward, rf_pooling_backward},
    [RF_OP_GLOBALPOOL] = {rf_pooling_forward, rf_pooling_backward},
};

void rf_step_forward(const rf_pass *pass, const rf_step *s)
{
    routines[s->node->op].forward(pass, s);
}

void rf_pass_forward(const rf_pass *pass)
{
    for (size_t i = 0; i < pass->program->step_count; i++)
        rf_step_forward(pass, &pass->program->steps[i]);
}

void rf_pass_backward(const rf_pass *pass)
{
    for (size_t i = pass->program->step_count; i-- > 0;) {
        const rf_step *s = &pass->program->steps[i];
        if (s->dy == RF_NO_BUFFER)
            continue;
        routines[s->node->op].backward(pass, s);
        hand_back(pass, s, s->dwith, false);
    }
}

/* Scores the logits that begin `at` floats in, as prediction number `place`. */
static void score_one(rf_score *score, const rf_pass *pass, size_t at,
                      size_t place, size_t classes, size_t label, double weight)
{
    const rf_program *program = pass->program;
    const float *logits = rf_pass_buffer(pass, program->logits) + at;
    float *dlogits = program->dlogits == RF_NO_BUFFER
                         ? NULL
                         : rf_pass_buffer(pass, program->dlogits) + at;
    const rf_predictions *p = pass->predictions;
    float *probabilities =
        p && p->probabilities ? p->probabilities + place * classes : NULL;
    size_t best = 0;
    for (size_t c = 1; c < classes; c++)
        best = logits[c] > logits[best] ? c : best;
    double total = 0;
    for (size_t c = 0; c < classes; c++) {
        float odds = expf(logits[c] - logits[best]);
        total += odds;
        if (dlogits)
            dlogits[c] = odds;
        if (probabilities)
            probabilities[c] = odds;
    }
    for (size_t c = 0; probabilities && c < classes; c++)
        probabilities[c] = (float)(probabilities[c] / total);
    if (p) {
        p->labels[place] = (uint16_t)label;
        p->guesses[place] = (uint16_t)best;
    }
    score->loss += log(total) + logits[best] - logits[label];
    score->correct += best == label && isfinite(total);
    for (size_t c = 0; dlogits && c < classes; c++)
        dlogits[c] = (float)(weight * (dlogits[c] / total - (c == label)));
}

void rf_pass_score(rf_score *score, const rf_pass *pass,
                   const rf_examples *examples, size_t first, double weight)
{
    const rf_dataset *data = examples->data;
    rf_extent out = pass->program->steps[pass->program->step_count - 1].out;
    size_t classes = out.channels, length = out.width;
    for (size_t i = 0; i < pass->samples; i++) {
        size_t index = rf_examples_at(examples, first + i);
        rf_score own = {0};
        for (size_t at = 0; at < length; at++) {
            /* Each character of a text is the label of the one before. */
            size_t label =
                at + 1 < length
                    ? rf_token_place(data->reals[index * length + at + 1],
                                     classes)
                    : data->labels[index];
            score_one(&own, pass, (i * length + at) * classes,
                      (first + i) * length + at, classes, label,
                      weight / (double)length);
        }
        if (pass->predictions)
            pass->predictions->losses[first + i] = own.loss / (double)length;
        score->loss += own.loss / (double)length;
        score->correct += own.correct / (double)length;
    }
}
