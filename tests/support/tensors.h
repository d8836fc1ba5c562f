/* What the tests of the mathematics share: models, plans and back ends to work
 * on, and checks of frequencies and of failed allocations. */
#ifndef RF_TESTS_SUPPORT_TENSORS_H
#define RF_TESTS_SUPPORT_TENSORS_H

#include "backends/backend.h"
#include "sampling/deal.h"
#include "tests/support/check.h"
#include "tests/support/fault.h"

#define SHAPE(...) \
    ((rf_shape){RF_COUNT(((size_t[]){__VA_ARGS__})), {__VA_ARGS__}})

rf_model *empty_model(void);

/* Appends a whole tensor: standard normal values if `dtype` is floating, and
 * otherwise zeros. The result lasts until the next add. */
rf_tensor *add_whole_tensor(rf_model *model, const char *name, rf_role role,
                            rf_dtype dtype, rf_shape shape);

/* Fills a matrix with `values` (its shorter side) as the singular values, and
 * random singular vectors. */
void set_singular_values(rf_tensor *t, const double *values);

/* Values that fall geometrically from 1 to 1 / condition, to be freed. */
double *falling_spectrum(size_t count, double condition);

/* Deals every factor tensor by a falling spectrum. The terms are random: they
 * are not the tensor's own. */
rf_plan *plan_with_random_terms(const rf_model *model, const rf_dealer *dealer);

/* Whether two models hold the same bytes. */
bool same_tensor_bytes(const rf_model *a, const rf_model *b);

typedef enum { REFERENCE, OPENBLAS, BACKEND_KINDS } backend_kind;

/* A back end with a pool of its own. */
rf_backend backend_open(backend_kind kind, size_t threads);
void backend_close(const rf_backend *backend);

rf_array pushed_array(const rf_backend *backend, float *host, size_t count);

/* `hits` of `trials` fits the chance `p`. By Bernstein's inequality, a sound
 * sampler fails this less than once in 10^8 times. */
#define CHECK_FREQUENCY(hits, trials, p) \
    check_frequency(__FILE__, __LINE__, hits, trials, p)

/* Makes the nth allocation of `call` fail, and checks that the call says so.
 * Once n is past its last allocation, checks that it succeeds and is false. */
#define STARVES(nth, call) \
    (fault_arm(FAULT_MEMORY, nth), check_starves(__FILE__, __LINE__, nth, call))

void check_frequency(const char *file, int line, size_t hits, size_t trials,
                     double p);
bool check_starves(const char *file, int line, long nth, rf_status status);

#endif
