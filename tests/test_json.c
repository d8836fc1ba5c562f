/* The JSON parser, beside Jansson's own and with no memory. */
#include <string.h>

#include "formats/json.h"
#include "tests/support/files.h"

static const char sample[] =
    " {\"a key of more than sixteen bytes\": [0, -0, -1.5e-3, 1E+2, 1e-999,\n"
    "9223372036854775807, -9223372036854775808, 0.12345678901234567890123],\r"
    "\"\": {\"t\":true,\"f\":false,\"n\":null,\"e\":{},\"l\":[[],[]]},\t"
    "\"\\\"\\\\\\/\\b\\f\\n\\r\\t\": \"\\u00e9\\u20AC\\uD83D\\uDE00 "
    "\xC3\xA9\xE2\x82\xAC\xF0\x9F\x98\x80\x7F\"} ";

/* From a block of the exact size, so that a sanitiser sees any overrun. */
static bool agrees_with_jansson(const char *text, size_t length)
{
    char *copy = rf_malloc(length, 1);
    CHECK(copy);
    memcpy(copy, text, length);
    json_t *ours = NULL,
           *theirs = json_loadb(text, length, JSON_REJECT_DUPLICATES, NULL);
    rf_status st = rf_json_load(&ours, copy, length, &err);
    bool same = theirs ? st == RF_OK && json_equal(ours, theirs)
                       : st == RF_EINVAL && !ours;
    json_decref(ours);
    json_decref(theirs);
    free(copy);
    return same;
}

static void test_it_takes_and_refuses_what_jansson_does(void **state)
{
    static const char *const cases[] = {
        "1",
        "\"a\"",
        "[01]",
        "[1.]",
        "[.5]",
        "[+1]",
        "[1e]",
        "[-]",
        "[1e999]",
        "[1,]",
        "{\"a\":1,}",
        "{\"a\":1,\"\\u0061\":2}",
        "[truer]",
        "[NaN]",
        "[9223372036854775808]",
        "[\"\\x\"]",
        "[\"\\u0000\"]",
        "[\"\\uD83D\\u0041\"]",
        "[\"\\uDE00\"]",
        "[\"\xC0\x80\"]",
        "[\"\xED\xA0\x80\"]",
        "[\"\xF4\x90\x80\x80\"]",
        "[] []",
    };
    for (size_t i = 0; i < RF_COUNT(cases); i++)
        CHECK(agrees_with_jansson(cases[i], strlen(cases[i])));
    for (size_t length = 0; length < sizeof sample; length++)
        CHECK(agrees_with_jansson(sample, length));

    rf_random random = test_random("json");
    for (int trial = 0; trial < 50000; trial++) {
        char text[sizeof sample];
        memcpy(text, sample, sizeof text);
        for (int i = 0; i <= trial % 3; i++)
            text[rf_random_below(&random, sizeof text - 1)] =
                (char)(trial % 2 ? 1 + rf_random_below(&random, 255)
                                 : (size_t)sample[rf_random_below(
                                       &random, sizeof text - 1)]);
        CHECK(agrees_with_jansson(text, sizeof text - 1));
    }
}

static void test_nesting_has_a_limit(void **state)
{
    enum { MOST = 2048 };
    char text[2 * (MOST + 1)];
    memset(text, '[', MOST + 1);
    memset(text + MOST + 1, ']', MOST + 1);
    json_t *value;
    CHECK_FAILS(rf_json_load(&value, text, sizeof text, &err), RF_EINVAL,
                "limit of 2048");
    CHECK_OK(rf_json_load(&value, text + 1, sizeof text - 2, &err));
    json_decref(value);
}

static void *allocate(size_t size)
{
    return rf_malloc(size, 1);
}

static rf_status try_load(const char *text)
{
    json_t *value = NULL;
    rf_status st = rf_json_load(&value, text, strlen(text), &err);
    json_decref(value);
    return st;
}

static void test_each_failed_allocation_is_reported(void **state)
{
    json_set_alloc_funcs(allocate, free);
    check_survives_no_memory(try_load, sample);
    json_set_alloc_funcs(malloc, free);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_takes_and_refuses_what_jansson_does),
        cmocka_unit_test(test_nesting_has_a_limit),
        cmocka_unit_test(test_each_failed_allocation_is_reported),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
