/* Strings, numbers in text, and the messages that are made of them. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "tests/support/tensors.h"

static void test_text_grows_to_hold_what_is_appended(void **state)
{
    rf_text text = {0};
    for (int i = 0; i < 1000; i++)
        rf_text_append(&text, "%03d", i);
    char *digits = rf_text_finish(&text), *nothing = rf_text_finish(&text);
    CHECK(digits && strlen(digits) == 3000);
    CHECK(strncmp(digits, "000001", 6) == 0);
    assert_string_equal(digits + 2994, "998999");
    assert_string_equal(nothing, "");
    free(digits);
    free(nothing);
}

static rf_status build_text(void)
{
    rf_text text = {0};
    for (int i = 0; i < 20; i++)
        rf_text_append(&text, "word ");
    char *whole = rf_text_finish(&text);
    rf_status st = whole ? RF_OK : rf_fail_nomem(&err);
    free(whole);
    return st;
}

static void test_one_failed_append_fails_the_whole_text(void **state)
{
    for (long nth = 1; STARVES(nth, build_text()); nth++)
        continue;
}

static void test_defusing_leaves_only_printable_utf8(void **state)
{
    static const struct {
        const char *text, *defused;
        bool is_utf8;
    } cases[] = {
        {"", "", true},
        {"é € \xF0\x9F\x99\x82", "é € \xF0\x9F\x99\x82", true},
        {"a\nb\x1B[0m\x7F", "a?b?[0m?", true},
        {"\xC2\x9B", "??", true},            /* a C1 control */
        {"\xC0\xAF", "??", false},           /* overlong */
        {"\xE0\x9F\xBF", "???", false},      /* overlong */
        {"\xED\xA0\x80", "???", false},      /* a surrogate */
        {"\xF4\x90\x80\x80", "????", false}, /* past U+10FFFF */
        {"x\xE2\x82", "x??", false},         /* cut short */
        {"\x80z", "?z", false},
    };
    for (size_t i = 0; i < RF_COUNT(cases); i++) {
        CHECK(rf_text_is_utf8(cases[i].text) == cases[i].is_utf8);
        char *text = rf_strdup(cases[i].text);
        rf_text_defuse(text);
        assert_string_equal(text, cases[i].defused);
        free(text);
    }
}

static void test_a_message_is_one_line_that_keeps_its_cause(void **state)
{
    CHECK(rf_fail(&err, RF_EIO, "bad %s", "line\nbreak") == RF_EIO);
    rf_error_prefix(&err, "file %d", 3);
    assert_string_equal(err.message, "file 3: bad line?break");
    rf_error_prefix(&err, "%2000s", "a long context");
    CHECK(rf_text_ends_with(err.message, ": file 3: bad line?break"));
}

static void test_endings_match_in_any_case(void **state)
{
    CHECK(rf_text_ends_with("photo.JPG", ".jpg") && rf_text_ends_with("", ""));
    CHECK(!rf_text_ends_with("jpg", ".jpg") && !rf_text_ends_with("a.b", "a"));
}

static void test_a_slip_or_an_abbreviation_finds_its_word(void **state)
{
    const char *const words[] = {"seed", "rounds", "strategy", "sampler", NULL};
    CHECK(rf_word_index(words, "strategy") == 2);
    CHECK(rf_word_index(words, "strat") == -1);
    assert_string_equal(rf_word_nearest(words, "ronuds"), "rounds");
    assert_string_equal(rf_word_nearest(words, "smpler"), "sampler");
    assert_string_equal(rf_word_nearest(words, "st"), "strategy");
}

static void test_splitting_trims_spaces_and_keeps_empty_parts(void **state)
{
    rf_strings list = {0};
    for (long nth = 1;
         STARVES(nth, rf_strings_split(&list, " b c ,, a,B", ',', &err)); nth++)
        rf_strings_clear(&list);
    rf_strings_sort(&list);
    const char *const sorted[] = {"", "B", "a", "b c"};
    CHECK(list.count == RF_COUNT(sorted));
    for (size_t i = 0; i < RF_COUNT(sorted); i++)
        assert_string_equal(list.items[i], sorted[i]);
    rf_strings_clear(&list);
}

static void test_a_count_is_digits_alone(void **state)
{
    uint64_t count;
    CHECK(rf_parse_count(&count, "18446744073709551615") &&
          count == UINT64_MAX);
    CHECK(rf_parse_count(&count, "010") && count == 10);
    const char *const bad[] = {"",   "-1",  "+1",  " 1",
                               "1 ", "0x1", "1.0", "18446744073709551616"};
    for (size_t i = 0; i < RF_COUNT(bad); i++)
        CHECK(!rf_parse_count(&count, bad[i]) && count == 10);
}

static void test_a_real_is_finite_and_decimal(void **state)
{
    double real;
    CHECK(rf_parse_real(&real, "-2.5E-1") && real == -0.25);
    const char *const bad[] = {"",     ".",   "nan", "inf", "1e999",
                               "0x10", "1,5", "1e",  " 1",  "1-2"};
    for (size_t i = 0; i < RF_COUNT(bad); i++)
        CHECK(!rf_parse_real(&real, bad[i]) && real == -0.25);
}

static void test_decimals_are_short_and_read_back_exactly(void **state)
{
    assert_string_equal(rf_decimal_of(0.07).text, "0.07");
    rf_random random = test_random("decimals");
    for (int exponent = DBL_MIN_EXP - 50; exponent < DBL_MAX_EXP; exponent++) {
        double value = ldexp(rf_random_uniform(&random), exponent), back;
        CHECK(rf_parse_real(&back, rf_decimal_of(value).text) && back == value);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_text_grows_to_hold_what_is_appended),
        cmocka_unit_test(test_one_failed_append_fails_the_whole_text),
        cmocka_unit_test(test_defusing_leaves_only_printable_utf8),
        cmocka_unit_test(test_a_message_is_one_line_that_keeps_its_cause),
        cmocka_unit_test(test_endings_match_in_any_case),
        cmocka_unit_test(test_a_slip_or_an_abbreviation_finds_its_word),
        cmocka_unit_test(test_splitting_trims_spaces_and_keeps_empty_parts),
        cmocka_unit_test(test_a_count_is_digits_alone),
        cmocka_unit_test(test_a_real_is_finite_and_decimal),
        cmocka_unit_test(test_decimals_are_short_and_read_back_exactly),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
