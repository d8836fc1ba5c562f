/* Runs a saved model on one example at a time. */
#include "client/predictor.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "client/arrays.h"
#include "core/memory.h"
#include "formats/checkpoint.h"
#include "nn/batch.h"
#include "nn/watch.h"
#include "nn/weights.h"

struct rf_predictor {
    rf_network network;
    rf_schema schema;
    rf_program *program;
    rf_pass pass;

    /* The weights are in one of these two. */
    const rf_model *model;
    char *path;

    rf_fault_policy policy;
    rf_checksums *checksums; /* NULL unless it checks */
    rf_fault_counts faults;
};

static rf_status equip(rf_predictor *p, rf_model *model, rf_error *err)
{
    if (!rf_model_get(model, RF_KEY_ARCHITECTURE))
        return rf_fail(err, RF_EINVAL, "it records no architecture");
    RF_TRY(rf_model_check_finite(model, err));
    RF_TRY(rf_network_recall(&p->network, model, err));
    RF_TRY(rf_network_adopt(model, &p->network.graph, err));
    RF_TRY(rf_program_create(&p->program, &p->network.graph, model, 1, false,
                             err));
    p->model = model;
    p->schema = rf_network_schema(&p->network);
    p->pass = (rf_pass){
        .program = p->program,
        .kernels = rf_kernels_available(0),
        .weights = rf_weights_pack(p->program, model),
        .arena = rf_calloc(p->program->arena_floats, sizeof(float)),
        .samples = 1,
    };
    return p->pass.weights && p->pass.arena ? RF_OK : rf_fail_nomem(err);
}

rf_status rf_predictor_of(rf_predictor **out, rf_model *model, rf_error *err)
{
    rf_predictor *p = rf_calloc(1, sizeof *p);
    rf_status st = p ? equip(p, model, err) : rf_fail_nomem(err);
    if (st != RF_OK) {
        rf_predictor_destroy(p);
        return st;
    }
    *out = p;
    return RF_OK;
}

rf_status rf_predictor_create(rf_predictor **out, const char *path,
                              rf_error *err)
{
    rf_model *model;
    RF_TRY(rf_checkpoint_read(&model, path, err));
    rf_status st = rf_predictor_of(out, model, err);
    rf_model_destroy(model);
    if (st != RF_OK)
        return rf_fail_in(err, st, "%s", path);
    (*out)->model = NULL;
    (*out)->path = realpath(path, NULL);
    return RF_OK;
}

void rf_predictor_destroy(rf_predictor *predictor)
{
    if (!predictor)
        return;
    rf_checksums_destroy(predictor->checksums);
    free(predictor->path);
    free(predictor->pass.weights);
    free(predictor->pass.arena);
    rf_program_destroy(predictor->program);
    rf_network_clear(&predictor->network);
    free(predictor);
}

const rf_schema *rf_predictor_schema(const rf_predictor *predictor)
{
    return &predictor->schema;
}

bool rf_predictor_is_text(const rf_predictor *predictor)
{
    return rf_graph_is_text(&predictor->network.graph);
}

/* ---- Faults -------------------------------------------------------------- */

rf_status rf_predictor_adopt_policy(rf_predictor *predictor,
                                    rf_fault_policy policy, rf_error *err)
{
    rf_checksums *fresh = NULL;
    if (policy.scheme != RF_CHECK_OFF)
        RF_TRY(rf_checksums_create(&fresh, &predictor->pass, policy, err));
    rf_checksums_destroy(predictor->checksums);
    predictor->checksums = fresh;
    predictor->policy = policy;
    return RF_OK;
}

rf_status rf_predictor_check(rf_predictor *predictor, rf_fault_check scheme,
                             rf_error *err)
{
    if ((unsigned)scheme > RF_CHECK_TILED)
        return rf_fail(err, RF_EINVAL, "%u is no rf_fault_check",
                       (unsigned)scheme);
    return rf_predictor_adopt_policy(
        predictor, (rf_fault_policy){scheme, RF_COMPUTE_RATIO}, err);
}

const rf_fault_counts *rf_predictor_faults(const rf_predictor *of)
{
    return &of->faults;
}

/* The file may have been replaced, so its weights count only if they are the
 * ones that the checksums were taken of. */
static bool reload(rf_predictor *p)
{
    rf_predictor *twin = NULL;
    rf_error ignored;
    if (p->model)
        (void)rf_predictor_of(&twin, (rf_model *)p->model, &ignored);
    else if (p->path)
        (void)rf_predictor_create(&twin, p->path, &ignored);
    bool same = twin &&
                twin->program->weight_floats == p->program->weight_floats &&
                rf_checksums_fit(p->checksums, p->program, twin->pass.weights);
    if (same)
        memcpy(p->pass.weights, twin->pass.weights,
               p->program->weight_floats * sizeof(float));
    rf_predictor_destroy(twin);
    return same && rf_predictor_adopt_policy(p, p->policy, &ignored) == RF_OK;
}

/* ---- Predictions --------------------------------------------------------- */

static void softmax(float *out, const float *logits, size_t count)
{
    float most = logits[0];
    for (size_t i = 1; i < count; i++)
        most = fmaxf(most, logits[i]);
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        out[i] = expf(logits[i] - most);
        sum += out[i];
    }
    for (size_t i = 0; i < count; i++)
        out[i] = (float)(out[i] / sum);
}

/* An example, or else the last characters of a text. */
typedef struct {
    const rf_dataset *example;
    const uint32_t *context;
    size_t position; /* whose logits are wanted */
} question;

static rf_status pose(rf_predictor *p, const question *q, rf_error *err)
{
    float *input = rf_pass_buffer(&p->pass, p->program->input);
    if (q->example)
        rf_example_load(input, q->example, 0, &p->network.scaling, NULL);
    /* No position sees a later one, so the padding changes nothing. */
    for (size_t i = 0; q->context && i < p->schema.width; i++)
        input[i] = i <= q->position ? (float)q->context[i] : 0;
    if (p->checksums)
        return rf_watch_forward(&p->faults, &p->pass, p->checksums, err);
    rf_pass_forward(&p->pass);
    return RF_OK;
}

static rf_status answer(float *probabilities, rf_predictor *p, question q,
                        rf_error *err)
{
    size_t classes = p->schema.class_count;
    rf_status st = pose(p, &q, err);
    if (st == RF_EFAULT && reload(p))
        st = pose(p, &q, err);
    softmax(probabilities,
            rf_pass_buffer(&p->pass, p->program->logits) + q.position * classes,
            classes);
    for (size_t i = 0; st != RF_OK && i < classes; i++)
        probabilities[i] = NAN;
    return st;
}

rf_status rf_predict_example(float *probabilities, rf_predictor *predictor,
                             rf_dataset example, rf_error *err)
{
    example.extent = rf_network_input(&predictor->network);
    example.is_text = rf_predictor_is_text(predictor);
    size_t position = example.is_text ? example.extent.width - 1 : 0;
    return answer(probabilities, predictor,
                  (question){&example, NULL, position}, err);
}

rf_status rf_predict_bytes(float *probabilities, rf_predictor *predictor,
                           const uint8_t *example)
{
    return rf_predict_example(probabilities, predictor,
                              (rf_dataset){1, .bytes = (uint8_t *)example},
                              &(rf_error){0});
}

rf_status rf_predict_floats(float *probabilities, rf_predictor *predictor,
                            const float *example)
{
    return rf_predict_example(probabilities, predictor,
                              (rf_dataset){1, .reals = (float *)example},
                              &(rf_error){0});
}

rf_status rf_predict_next(float *probabilities, rf_predictor *predictor,
                          const uint32_t *context, size_t length, rf_error *err)
{
    const rf_schema *schema = &predictor->schema;
    if (!rf_predictor_is_text(predictor))
        return rf_fail(err, RF_EINVAL, "the model does not read text");
    if (length == 0)
        return rf_fail(err, RF_EINVAL,
                       "the context needs at least one character");
    size_t used = rf_min(length, schema->width), first = length - used;
    for (size_t i = first; i < length; i++)
        if (context[i] >= schema->class_count)
            return rf_fail(err, RF_EINVAL,
                           "character %zu is %" PRIu32
                           ", but there are %zu classes",
                           i, context[i], schema->class_count);
    return answer(probabilities, predictor,
                  (question){NULL, context + first, used - 1}, err);
}
