#include "nn/optimizer.h"

#include <math.h>

static void scale(float *values, size_t count, float factor)
{
    for (size_t i = 0; i < count; i++)
        values[i] *= factor;
}

/* One factor of a layer: `blocks` matrices (terms, width), side by side. */
typedef struct {
    const float *values;
    float *gradient;
    size_t blocks, width;
} factor;

/* The gradient of (decay / 2) |U diag(omega) V|^2 in either factor is that
 * factor times the other's Gram matrix, scaled by omega on both sides and by
 * the decay. So the layer is never formed. */
static void decay_factor(const rf_pass *pass, factor f, factor other,
                         const rf_matrix *m, float decay)
{
    size_t terms = m->terms;
    const float *omega = pass->weights + m->omega;
    float *gram = rf_pass_buffer(pass, pass->program->gram);
    for (size_t i = 0; i < other.blocks; i++) {
        const float *block = other.values + i * terms * other.width;
        rf_pass_gemm(pass, (rf_gemm){
                               .c = gram,
                               .a = block,
                               .b = block,
                               .m = terms,
                               .n = terms,
                               .k = other.width,
                               .transpose_b = true,
                               .accumulate = i > 0,
                           });
    }
    for (size_t i = 0; i < terms; i++)
        for (size_t j = 0; j < terms; j++)
            gram[i * terms + j] *= decay * omega[i] * omega[j];
    for (size_t i = 0; i < f.blocks; i++) {
        size_t at = i * terms * f.width;
        rf_pass_gemm(pass, (rf_gemm){
                               .c = f.gradient + at,
                               .a = gram,
                               .b = f.values + at,
                               .m = terms,
                               .n = f.width,
                               .k = terms,
                               .accumulate = true,
                           });
    }
}

static void scale_term(factor f, size_t term, size_t terms, float by)
{
    for (size_t block = 0; block < f.blocks; block++)
        scale(f.gradient + (block * terms + term) * f.width, f.width, by);
}

static void complete_terms(const rf_pass *pass, const rf_matrix *m, factor u,
                           factor v, const rf_recipe *recipe)
{
    if (recipe->decay > 0) {
        decay_factor(pass, u, v, m, (float)recipe->decay);
        decay_factor(pass, v, u, m, (float)recipe->decay);
    }
    for (size_t i = 0; recipe->clip_lr > 0 && i < m->terms; i++) {
        float omega = pass->weights[m->omega + i];
        if (omega <= recipe->clip_lr)
            continue;
        scale_term(u, i, m->terms, (float)(recipe->clip_lr / omega));
        scale_term(v, i, m->terms, (float)(recipe->clip_lr / omega));
    }
}

static void decay_whole(const rf_pass *pass, const rf_step *s,
                        rf_parameter which, float decay)
{
    const float *values = pass->weights + s->weights[which];
    float *gradient = pass->gradient + s->weights[which];
    for (size_t i = 0; decay > 0 && i < s->counts[which]; i++)
        gradient[i] += decay * values[i];
}

void rf_gradient_complete(const rf_pass *pass, const rf_recipe *recipe)
{
    const rf_program *program = pass->program;
    for (const rf_step *s = program->steps;
         s < program->steps + program->step_count; s++) {
        const rf_matrix *m = &s->matrix;
        if (s->trains[RF_BIAS])
            decay_whole(pass, s, RF_BIAS, (float)recipe->dense_decay);
        if (!s->trains[RF_WEIGHT])
            continue;
        size_t at = s->weights[RF_WEIGHT];
        factor v = {pass->weights + at, pass->gradient + at, m->blocks,
                    m->width};
        factor u = {pass->weights + m->u, pass->gradient + m->u, 1, m->outputs};
        if (m->terms)
            complete_terms(pass, m, u, v, recipe);
        else
            decay_whole(
                pass, s, RF_WEIGHT,
                (float)(m->decays ? recipe->decay : recipe->dense_decay));
    }
}

static void descend(const rf_pass *pass, size_t at, float *velocity,
                    size_t count, float clip, const rf_recipe *recipe)
{
    pass->kernels->descend(pass->weights + at, velocity, pass->gradient + at,
                           count, clip, (float)recipe->momentum,
                           (float)recipe->rate);
}

static void descend_tensor(const rf_pass *pass, const rf_step *s,
                           rf_parameter which, const rf_tensor *velocity,
                           float clip, const rf_recipe *recipe)
{
    size_t of_u = velocity->terms * rf_tensor_rows(velocity);
    descend(pass, s->matrix.u, velocity->data, of_u, clip, recipe);
    descend(pass, s->weights[which], rf_tensor_v(velocity),
            rf_tensor_values(velocity, velocity->terms) - of_u, clip, recipe);
}

bool rf_optimizer_step(const rf_pass *pass, const rf_model *velocity,
                       const rf_recipe *recipe)
{
    size_t count = pass->program->trained_floats;
    double squares = pass->kernels->sum_squares(pass->gradient, count);
    if (!isfinite(
            squares)) /* the kernel's floats overflow before a double would */
        squares = rf_sum_squares(pass->gradient, count);
    if (!isfinite(squares))
        return false;

    double clip = recipe->clip_norm > 0
                      ? fmin(1, recipe->clip_norm / (sqrt(squares) + 1e-6))
                      : 1;
    const rf_program *program = pass->program;
    for (const rf_step *s = program->steps;
         s < program->steps + program->step_count; s++)
        for (rf_parameter which = RF_WEIGHT; which <= RF_BIAS; which++)
            if (s->trains[which])
                descend_tensor(pass, s, which,
                               &velocity->tensors[s->tensors[which]],
                               (float)clip, recipe);
    return true;
}
