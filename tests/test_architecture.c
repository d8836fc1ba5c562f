/* Architecture files, the built-ins, and the network that a model records. */
#include <math.h>
#include <string.h>

#include "tests/support/files.h"
#include "tests/support/networks.h"

static const rf_sizing fashion = {{1, 28, 28}, 10, 1};

static size_t parameters_of(const char *model, rf_sizing sizing)
{
    rf_graph graph = {0};
    CHECK_OK(rf_architecture_read(&graph, model, sizing, &err));
    size_t parameters = graph.parameters;
    rf_graph_clear(&graph);
    return parameters;
}

static void test_the_built_ins_have_their_known_sizes(void **state)
{
    CHECK(parameters_of("cnn", fashion) == 193274);
    CHECK(parameters_of("resnet18", (rf_sizing){{3, 32, 32}, 100, 1}) ==
          11220132);
    CHECK(parameters_of("mlp", fashion) ==
          785 * 256 + 2 * 257 * 256 + 257 * 10);
    CHECK(parameters_of("nn/models/cnn.yaml", fashion) == 193274);
}

static void test_width_keeps_every_group_count_dividing(void **state)
{
    static const char text[] =
        "layers: [{type: conv, out: 12, kernel: 1}, {type: groupnorm, groups: "
        "4}, {type: groupnorm, groups: 6}, {type: linear, out: classes}]";
    static const struct {
        double width;
        size_t channels;
    } cases[] = {{0.001, 12}, {1.4, 12}, {1.6, 24}, {3, 36}};
    for (size_t i = 0; i < RF_COUNT(cases); i++) {
        rf_graph graph = {0};
        CHECK_OK(rf_architecture_parse(
            &graph, text, (rf_sizing){fashion.input, 10, cases[i].width},
            &err));
        CHECK(graph.nodes[1].outputs == cases[i].channels &&
              rf_graph_output(&graph)->outputs == 10);
        rf_graph_clear(&graph);
    }
}

static void test_a_bad_layer_is_refused_with_its_line_and_cause(void **state)
{
    static const char *const cases[][2] = {
        {"{type: con}", "line 3: unknown type 'con'; did you mean 'conv'?"},
        {"relu", "line 3: a layer needs a type"},
        {"{type: conv, out: 4, kernal: 3}",
         "line 3: unknown key 'kernal'; did you mean 'kernel'?"},
        {"{type: conv, out: 4}", "line 3: 'kernel' is missing"},
        {"{type: conv, out: 0, kernel: 3}",
         "'out' must be a whole number from 1"},
        {"{type: conv, out: 4, kernel: [3, 3]}",
         "'kernel' must be a whole number"},
        {"{type: conv, out: 4, kernel: 3, stride: 0}", "'stride' must be"},
        {"{type: conv, out: 4, kernel: 3, padding: 3}",
         "a padding of 2 at most"},
        {"{type: maxpool, kernel: 29}", "does not fit its input of 1x28x28"},
        {"{type: linear, out: 4, bias: maybe}", "'bias' must be true or false"},
        {"{type: groupnorm, groups: 2}",
         "2 groups do not divide its 1 channels"},
        {"{type: add, with: later}", "'later', which is no earlier layer"},
        {"{type: maxpool, kernel: 2}\n- {type: add, with: input}",
         "line 4: cannot add results of 1x14x14 and 1x28x28"},
        {"{type: relu, name: first}", "the name 'first' is taken"},
        {"{type: relu, from: input}",
         "nothing uses the result of layer 'first'"},
        {"{type: flatten}\n- {type: relu}", "a linear layer follows it"},
        {"{type: conv, out: 16000000, kernel: 1}",
         "past the limit of 268435456 values"},
        {"{type: linear, out: 16000000}",
         "past the limit of 2147483648 parameters"},
        {"{type: conv, out: 1, kernel: 16000001}", "more than the limit"},
    };
    for (size_t i = 0; i < RF_COUNT(cases); i++) {
        char *text = rf_format("layers:\n- {type: relu, name: first}\n- %s\n- "
                               "{type: linear, out: classes}\n",
                               cases[i][0]);
        rf_graph graph = {0};
        CHECK_FAILS(rf_architecture_parse(&graph, text, fashion, &err),
                    RF_EINVAL, cases[i][1]);
        rf_graph_clear(&graph);
        free(text);
    }
}

static rf_status read_model(const char *model)
{
    rf_graph graph = {0};
    rf_status st = rf_architecture_read(&graph, model, fashion, &err);
    rf_graph_clear(&graph);
    return st;
}

static void test_a_bad_file_is_refused_by_name(void **state)
{
    CHECK_FAILS(read_model("resnet"), RF_EINVAL, "did you mean 'resnet18'?");
    CHECK_FAILS(read_model(put_text("a.yaml", "").text), RF_EINVAL,
                "a.yaml: an architecture needs a list");
    CHECK_FAILS(read_model(put_text("b.yaml", "format: 2\nblocks: []").text),
                RF_EINVAL, "upgrade Refract");
    CHECK_FAILS(
        read_model(put_text("c.yaml", "layers: [{type: linear, out: 7}]").text),
        RF_EINVAL, "but there are 10 classes");
    const char *text = rf_builtin_text("cnn");
    check_survives_damage(read_model, put_text("d.yaml", text).text,
                          strlen(text), 500);
    check_survives_no_memory(read_model, "cnn");
}

static void test_a_model_brings_its_network_back(void **state)
{
    toy t = toy_create(
        "{type: conv, out: 4, kernel: 2, stride: 2, padding: 1, bias: false, "
        "name: 'odd: \"é\"'}, {type: groupnorm, groups: 2}, "
        "{type: add, with: 'odd: \"é\"'}, {type: avgpool, kernel: 2}, {type: "
        "flatten}",
        (rf_extent){2, 6, 8}, 3);
    CHECK_OK(rf_scaling_parse(&t.network.scaling, "0.1,0.2:3,4", &err));
    rf_network back = {0};
    CHECK_FAILS(rf_network_recall(&back, t.model, &err), RF_EINVAL, "--model");
    CHECK_OK(rf_network_record(t.model, &t.network, &err));
    CHECK_OK(rf_network_recall(&back, t.model, &err));
    char *again = rf_architecture_format(&back.graph);
    assert_string_equal(again, rf_model_get(t.model, RF_KEY_ARCHITECTURE));
    CHECK(back.graph.parameters == t.network.graph.parameters &&
          back.scaling.deviation[1] == 4);
    assert_string_equal(back.classes.items[2], "c");
    free(again);
    rf_network_clear(&back);

    CHECK_OK(rf_model_set(t.model, RF_KEY_CLASSES, "[1, 2, 3]", &err));
    CHECK_FAILS(rf_network_recall(&back, t.model, &err), RF_EINVAL,
                "not a list of names");
    rf_network_clear(&back);
    toy_destroy(&t);
}

static void test_weights_that_do_not_fit_are_named(void **state)
{
    rf_extent input = {4, 1, 1};
    toy t = toy_create("{type: linear, name: fc, out: 5}", input, 3),
        wider = toy_create("{type: linear, name: fc, out: 6}", input, 3);
    toy bare =
        toy_create("{type: linear, name: fc, out: 5, bias: false}", input, 3);
    CHECK_OK(rf_network_adopt(t.model, &t.network.graph, &err));
    CHECK_FAILS(rf_network_adopt(wider.model, &t.network.graph, &err),
                RF_EINVAL,
                "'fc.weight' is F32 (6, 4), but the architecture needs floats "
                "of (5, 4)");
    CHECK_FAILS(rf_network_adopt(bare.model, &t.network.graph, &err), RF_EINVAL,
                "'fc.bias', which is missing");
    CHECK_FAILS(rf_network_adopt(t.model, &bare.network.graph, &err), RF_EINVAL,
                "no use for tensor 'fc.bias'");
    toy_destroy(&t);
    toy_destroy(&wider);
    toy_destroy(&bare);
}

static void test_fresh_weights_are_uniform_within_their_bound(void **state)
{
    toy t = toy_create("{type: conv, name: c, out: 400, kernel: 5}",
                       (rf_extent){4, 1, 1}, 3);
    const rf_tensor *weight = rf_model_find(t.model, "c.weight");
    size_t count = held_values(weight), low = 0;
    for (const float *w = weight->data; w < (float *)weight->data + count;
         w++) {
        CHECK(fabsf(*w) <= 0.1F);
        low += *w < -0.05F;
    }
    CHECK_FREQUENCY(low, count, 0.25);
    toy_destroy(&t);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_built_ins_have_their_known_sizes),
        cmocka_unit_test(test_width_keeps_every_group_count_dividing),
        cmocka_unit_test(test_a_bad_layer_is_refused_with_its_line_and_cause),
        cmocka_unit_test(test_a_bad_file_is_refused_by_name),
        cmocka_unit_test(test_a_model_brings_its_network_back),
        cmocka_unit_test(test_weights_that_do_not_fit_are_named),
        cmocka_unit_test(test_fresh_weights_are_uniform_within_their_bound),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
