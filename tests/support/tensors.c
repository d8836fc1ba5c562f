#include "tests/support/tensors.h"

#include <math.h>
#include <string.h>

rf_model *empty_model(void)
{
    rf_model *model;
    CHECK_OK(rf_model_create(&model, &err));
    return model;
}

static void fill_normal(float *values, rf_random *random, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (float)rf_random_normal(random);
}

rf_tensor *add_whole_tensor(rf_model *model, const char *name, rf_role role,
                            rf_dtype dtype, rf_shape shape)
{
    rf_tensor *t,
        like = {(char *)name, .role = role, .dtype = dtype, .shape = shape};
    CHECK_OK(rf_model_add(&t, model, &like, 0, &err));
    rf_random random = test_random(name);
    if (rf_dtype_is_float(dtype))
        fill_normal(t->data, &random, rf_tensor_values(t, 0));
    else
        memset(t->data, 0, rf_tensor_bytes(t, 0));
    return t;
}

/* Reflects `count` vectors of `length` elements in one random mirror. Element
 * j of vector i is a[i * across + j * along]. */
static void reflect(double *a, rf_random *random, size_t count, size_t across,
                    size_t length, size_t along)
{
    float *normal = random_floats(random, length);
    double square = rf_sum_squares(normal, length);
    for (size_t i = 0; i < count; i++) {
        double *x = a + i * across, dot = 0;
        for (size_t j = 0; j < length; j++)
            dot += x[j * along] * normal[j];
        for (size_t j = 0; j < length; j++)
            x[j * along] -= 2 * dot / square * normal[j];
    }
    free(normal);
}

void set_singular_values(rf_tensor *t, const double *values)
{
    size_t rows = rf_tensor_rows(t), cols = rf_tensor_cols(t);
    double *a = rf_calloc(rows * cols, sizeof *a);
    CHECK(a);
    for (size_t i = 0; i < rf_tensor_side(t); i++)
        a[i * cols + i] = values[i];
    rf_random random = test_random(t->name);
    for (size_t i = 0; i < rf_tensor_side(t); i++) {
        reflect(a, &random, rows, cols, cols, 1);
        reflect(a, &random, cols, 1, rows, cols);
    }
    rf_dtype_decode(t->data, a, RF_F64, rows * cols);
    free(a);
}

double *falling_spectrum(size_t count, double condition)
{
    double *values = rf_malloc(count, sizeof *values);
    CHECK(values);
    for (size_t i = 0; i < count; i++)
        values[i] = i ? pow(condition, -(double)i / (double)(count - 1)) : 1;
    return values;
}

rf_plan *plan_with_random_terms(const rf_model *model, const rf_dealer *dealer)
{
    rf_plan *plan;
    CHECK_OK(rf_plan_create(&plan, model, dealer->members, dealer->member_count,
                            &err));
    rf_random random = test_random("terms");
    for (size_t l = 0; l < model->count; l++) {
        const rf_tensor *t = &model->tensors[l];
        if (t->role != RF_ROLE_FACTOR)
            continue;
        double *values = falling_spectrum(rf_tensor_side(t), 10);
        CHECK_OK(rf_deal_layer(&plan->layers[l], dealer, t, values,
                               rf_tensor_side(t), &err));
        free(values);
        const rf_terms *terms = &plan->layers[l].terms;
        fill_normal(terms->u, &random, terms->count * rf_tensor_rows(t));
        fill_normal(terms->v, &random, terms->count * rf_tensor_cols(t));
    }
    return plan;
}

bool same_tensor_bytes(const rf_model *a, const rf_model *b)
{
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++) {
        const rf_tensor *x = &a->tensors[i], *y = &b->tensors[i];
        size_t bytes = rf_tensor_bytes(x, x->terms);
        same = bytes == rf_tensor_bytes(y, y->terms) &&
               memcmp(x->data, y->data, bytes) == 0;
    }
    return same;
}

rf_backend backend_open(backend_kind kind, size_t threads)
{
    rf_pool *pool;
    CHECK_OK(rf_pool_create(&pool, threads, &err));
    return kind == OPENBLAS ? rf_backend_openblas(pool)
                            : rf_backend_reference(pool);
}

void backend_close(const rf_backend *backend)
{
    rf_pool_destroy(backend->pool);
}

rf_array pushed_array(const rf_backend *backend, float *host, size_t count)
{
    rf_array array;
    CHECK_OK(rf_array_init(&array, backend, host, count, &err));
    CHECK_OK(backend->push(backend, array.buffer, count, &err));
    return array;
}

void check_frequency(const char *file, int line, size_t hits, size_t trials,
                     double p)
{
    const double surprise = 20; /* each tail has a chance below exp(-20) */
    double mean = (double)trials * p, variance = mean * (1 - p);
    double slack =
        variance > 0 ? sqrt(2 * surprise * variance) + 2 * surprise / 3 : 0.5;
    check_near(file, line, (double)hits, mean, slack);
}

bool check_starves(const char *file, int line, long nth, rf_status status)
{
    bool struck = fault_disarm();
    if (!struck && nth == 1)
        check_failed(file, line, "the call allocates nothing");
    check_fails(file, line, status, struck ? RF_ENOMEM : RF_OK,
                struck ? "out of memory" : "");
    return struck;
}
