/* The trainer's gradients against finite differences of its loss. */
#include <math.h>

#include "nn/weights.h"
#include "tests/support/networks.h"

enum { BATCH = 5, PROBES = 12 };

/* Large enough that a mistake in them cannot hide behind the data's gradient.
 */
#define DECAY 0.02
#define DENSE_DECAY 0.05

/* A loss near 1 from float activations is good to about 3e-7, which a step of
 * 1e-3 turns into 3e-4. */
#define STEP 1e-3F
#define TOLERANCE 1e-3

static const rf_extent image = {3, 7, 6};

/* |U diag(omega) V|^2 of a layer held as terms, from the dense weight. */
static double squared_norm(const rf_tensor *t)
{
    if (t->terms == 0)
        return rf_sum_squares(t->data, held_values(t));
    size_t cols = rf_tensor_cols(t);
    double total = 0;
    for (size_t at = 0; at < rf_tensor_rows(t) * cols; at++) {
        double w = 0;
        for (size_t i = 0; i < t->terms; i++)
            w += (double)rf_tensor_u(t)[at / cols * t->terms + i] *
                 t->omega[i] * rf_tensor_v(t)[i * cols + at % cols];
        total += w * w;
    }
    return total;
}

static double decay_of(const rf_tensor *t)
{
    return t->terms || t->role == RF_ROLE_FACTOR ? DECAY
           : t->role == RF_ROLE_DENSE            ? DENSE_DECAY
                                                 : 0;
}

/* Returns the loss with its decay, and unless NULL fills `gradient`, which is
 * shaped like the shard. */
static double differentiate(rf_model *gradient, const toy *t,
                            const rf_model *shard, size_t micro_batch,
                            const rf_kernels *kernels)
{
    rf_recipe recipe = {.batch = BATCH,
                        .micro_batch = micro_batch,
                        .decay = DECAY,
                        .dense_decay = DENSE_DECAY};
    rf_trainer *trainer;
    CHECK_OK(rf_trainer_create(&trainer, &t->network, shard, &recipe, kernels,
                               &err));
    /* Nothing may depend on what an earlier step left in the arena. */
    for (size_t i = 0; i < trainer->program->arena_floats; i++)
        trainer->pass.arena[i] = NAN;
    double loss = rf_trainer_gradient(
        trainer, &(rf_examples){t->data, NULL, BATCH}, NULL);
    if (gradient)
        rf_weights_unpack(gradient, trainer->program, trainer->pass.gradient);
    rf_trainer_destroy(trainer);
    for (size_t i = 0; i < shard->count; i++)
        loss +=
            decay_of(&shard->tensors[i]) / 2 * squared_norm(&shard->tensors[i]);
    return loss;
}

static double slope(const toy *t, const rf_model *shard, float *weight,
                    float step, double loss)
{
    float original = *weight;
    *weight += step;
    double rise = differentiate(NULL, t, shard, BATCH, NULL) - loss,
           run = (double)*weight - original;
    *weight = original;
    return rise / run;
}

/* The true slope lies between the two one-sided ones, even with a ReLU's kink
 * on one side. With a kink on each it may not, and a shorter step settles it.
 */
static bool is_slope(double claimed, const toy *t, const rf_model *shard,
                     float *weight, double loss)
{
    for (int shrink = 1; shrink <= 16; shrink *= 4) {
        float step = STEP / (float)shrink;
        double left = slope(t, shard, weight, -step, loss),
               right = slope(t, shard, weight, step, loss);
        double slack = TOLERANCE * shrink * fmax(1, loss / 2);
        if (claimed >= fmin(left, right) - slack &&
            claimed <= fmax(left, right) + slack)
            return true;
    }
    return false;
}

typedef enum { PLAIN, WITH_RESIDUALS, PARTLY_FROZEN } variant;

/* At random, but for one that is left to train. */
static void freeze_some(rf_model *shard, rf_random *random)
{
    size_t spared = rf_random_below(random, shard->count);
    for (size_t i = 0; i < shard->count; i++)
        if (i != spared && rf_random_below(random, 2))
            shard->tensors[i].role = RF_ROLE_FROZEN;
}

static void check_shard(const toy *t, rf_keep keep, variant kind,
                        const char *layers)
{
    rf_model *shard = toy_shard(t, keep), *fast = toy_shard(t, keep),
             *plain = toy_shard(t, keep);
    rf_random random = test_random(layers);
    if (kind == WITH_RESIDUALS)
        toy_add_residuals(shard);
    if (kind == PARTLY_FROZEN)
        freeze_some(shard, &random);
    double loss = differentiate(fast, t, shard, 2, NULL);
    CHECK_NEAR(differentiate(plain, t, shard, BATCH, &rf_kernels_reference),
               loss, 1e-5 * loss);
    for (size_t i = 0; i < shard->count; i++) {
        const rf_tensor *tensor = &shard->tensors[i];
        if (tensor->role == RF_ROLE_FROZEN)
            continue;
        const float *claimed = fast->tensors[i].data,
                    *twin = plain->tensors[i].data;
        for (size_t at = 0; at < held_values(tensor); at++)
            CHECK_NEAR(claimed[at], twin[at], 1e-4 * fmax(1, fabsf(twin[at])));
        for (size_t probe = 0; probe < PROBES; probe++) {
            size_t span = tensor->terms && probe % 2
                              ? rf_tensor_rows(tensor) * tensor->terms
                              : held_values(tensor);
            size_t at = rf_random_below(&random, span);
            if (!is_slope(claimed[at], t, shard, (float *)tensor->data + at,
                          loss))
                check_failed(__FILE__, __LINE__,
                             "%g is not the slope in %s[%zu] at keep %u of %s",
                             claimed[at], tensor->name, at, keep, layers);
        }
    }
    rf_model_destroy(shard);
    rf_model_destroy(fast);
    rf_model_destroy(plain);
}

static void check_toy(toy t, const char *layers)
{
    check_shard(&t, RF_KEEP_ALL, PLAIN, layers);
    for (variant kind = PLAIN; kind <= PARTLY_FROZEN; kind++)
        check_shard(&t, 400, kind, layers);
    toy_destroy(&t);
}

static void check_gradients(const char *layers)
{
    check_toy(toy_create(layers, image, BATCH), layers);
}

static void check_series(const char *layers)
{
    check_toy(toy_create(layers, (rf_extent){3, 1, 23}, BATCH), layers);
}

static void check_text(const char *layers, size_t length)
{
    check_toy(toy_text(layers, length, BATCH), layers);
}

static void test_linear_layers(void **state)
{
    check_gradients("{type: linear, out: 9}, {type: relu}, {type: linear, out: "
                    "5, bias: false}");
}

static void test_convolutions_by_every_method(void **state)
{
    check_gradients("{type: conv, out: 8, kernel: 3}, {type: conv, out: 5, "
                    "kernel: 3}, {type: conv, out: 6, kernel: 1}, {type: conv, "
                    "out: 7, kernel: 3, stride: 2}");
    check_gradients(
        "{type: conv, out: 9, kernel: 1, stride: 2}, {type: conv, out: 6, "
        "kernel: 2, padding: 0}, {type: conv, out: 4, kernel: 3, padding: 2}");
}

/* An odd size leaves part-filled tiles, and these many need several runs. */
static void test_convolutions_by_winograd(void **state)
{
    static const char layers[] =
        "{type: conv, name: a, out: 36, kernel: 1}, {type: conv, out: 36, "
        "kernel: 3}, {type: add, with: a}, {type: globalpool}";
    toy t = toy_create(layers, (rf_extent){2, 9, 14}, BATCH);
    rf_model *shard = toy_shard(&t, 400);
    rf_program *program;
    CHECK_OK(rf_program_create(&program, &t.network.graph, shard, BATCH, true,
                               &err));
    const rf_matrix *m = &program->steps[1].matrix;
    CHECK(m->method == RF_WINOGRAD &&
          m->run < BATCH * rf_tiles_in_image(9, 14));
    rf_program_destroy(program);
    rf_model_destroy(shard);
    check_toy(t, layers);
}

static void test_pooling(void **state)
{
    check_gradients("{type: conv, out: 5, kernel: 3}, {type: maxpool, kernel: "
                    "3, stride: 2, padding: 1}, {type: avgpool, kernel: 2, "
                    "stride: 1, padding: 1}, {type: globalpool}");
    check_gradients("{type: maxpool, kernel: 2}, {type: conv, out: 70, kernel: "
                    "1}, {type: maxpool, kernel: 2}");
}

static void test_residual_blocks_with_group_norm(void **state)
{
    check_gradients(
        "{type: conv, out: 6, kernel: 3}, {type: groupnorm, groups: 2}, {type: "
        "relu, name: a}, "
        "{type: conv, out: 6, kernel: 3}, {type: groupnorm, groups: 3}, {type: "
        "add, with: a}, {type: relu, name: b}, "
        "{type: conv, out: 4, kernel: 3, stride: 2}, {type: groupnorm, groups: "
        "2, name: c}, "
        "{type: conv, out: 4, kernel: 1, stride: 2, from: b}, {type: "
        "groupnorm, groups: 1}, {type: add, with: c}, {type: relu}");
}

static void test_scales_by_channel(void **state)
{
    check_gradients("{type: scale}, {type: conv, name: a, out: 19, kernel: 3}, "
                    "{type: scale}, {type: add, with: a}, {type: relu}");
}

static void test_convolutions_and_pooling_along_a_series(void **state)
{
    check_series("{type: conv1d, out: 8, kernel: 3}, {type: conv1d, out: 5, "
                 "kernel: 4}, {type: conv1d, out: 6, kernel: 1}, {type: "
                 "conv1d, out: 7, kernel: 5, stride: 2}");
    check_series("{type: conv1d, out: 5, kernel: 2, padding: 0}, {type: "
                 "maxpool1d, kernel: 3, stride: 2, padding: 1}, {type: "
                 "avgpool1d, kernel: 2, padding: 1}, {type: globalpool}");
}

static void test_layers_that_work_on_each_position(void **state)
{
    check_gradients("{type: layernorm}, {type: pointwise, name: a, out: 19}, "
                    "{type: gelu, name: b}, {type: layernorm, from: a}, {type: "
                    "add, with: b}, {type: add, with: a}");
    check_series("{type: positions, name: a}, {type: gelu}, {type: positions}, "
                 "{type: add, with: a}");
}

/* The longer text has more than one band of queries. */
static void test_a_transformer_block(void **state)
{
    static const char block[] =
        "{type: positions, name: in}, {type: layernorm}, {type: pointwise, "
        "out: 3x}, {type: attention, heads: 2}, {type: pointwise, out: 1x}, "
        "{type: add, name: mid, with: in}, {type: layernorm}, {type: "
        "pointwise, out: 4x}, {type: gelu}, {type: pointwise, out: 6}, {type: "
        "add, with: mid}";
    check_text(block, 1);
    check_text(block, 5);
    check_text(block, RF_ATTENTION_BAND + 3);
    check_series("{type: pointwise, name: qkv, out: 12}, {type: attention, "
                 "name: a, heads: 1}, {type: attention, from: qkv, heads: 4}, "
                 "{type: add, with: a}");
}

/* Any wiring of layers that keep their shape: this is where fusing steps and
 * sharing buffers could go wrong. */
static void test_random_graphs(void **state)
{
    static const char *const kinds[] = {
        "conv, out: 3, kernel: 3",
        "conv, out: 3, kernel: 1",
        "groupnorm, groups: 1",
        "groupnorm, groups: 3",
        "relu",
        "gelu",
        "avgpool, kernel: 3, stride: 1, padding: 1"};
    rf_random random = test_random("graphs");
    for (int trial = 0; trial < 40; trial++) {
        rf_text text = {0};
        for (size_t i = 0; i < 8; i++) {
            size_t kind = rf_random_below(&random, RF_COUNT(kinds) + 3),
                   with = rf_random_below(&random, i + 1);
            rf_text_append(&text, "%s{type: ", i ? ", " : "");
            if (kind < RF_COUNT(kinds))
                rf_text_append(&text, "%s}", kinds[kind]);
            else if (with == 0)
                rf_text_append(&text, "add, with: input}");
            else if (kind % 2)
                rf_text_append(&text, "add, with: %zu}", with - 1);
            else
                rf_text_append(&text, "add, from: %zu, with: %zu}", with - 1,
                               i - 1);
        }
        char *layers = rf_text_finish(&text);
        check_gradients(layers);
        free(layers);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_linear_layers),
        cmocka_unit_test(test_convolutions_by_every_method),
        cmocka_unit_test(test_convolutions_by_winograd),
        cmocka_unit_test(test_pooling),
        cmocka_unit_test(test_residual_blocks_with_group_norm),
        cmocka_unit_test(test_scales_by_channel),
        cmocka_unit_test(test_convolutions_and_pooling_along_a_series),
        cmocka_unit_test(test_layers_that_work_on_each_position),
        cmocka_unit_test(test_a_transformer_block),
        cmocka_unit_test(test_random_graphs),

    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
