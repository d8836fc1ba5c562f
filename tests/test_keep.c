/* Keep ratios, and fleets of them. */
#include <stdio.h>

#include "sampling/fleet.h"
#include "tests/support/tensors.h"

static rf_keep keep_of(const char *text)
{
    rf_keep keep;
    CHECK_OK(rf_keep_parse(&keep, text, &err));
    return keep;
}

static void test_every_thousandth_parses_as_a_ratio_or_percentage(void **state)
{
    for (rf_keep keep = 1; keep <= RF_KEEP_ALL; keep++) {
        char text[32];
        snprintf(text, sizeof text, "%u.%03u", keep / 1000, keep % 1000);
        CHECK(keep_of(text) == keep);
        snprintf(text, sizeof text, "%u.%u%%", keep / 10, keep % 10);
        CHECK(keep_of(text) == keep);
    }
}

static void test_terms_round_up_without_floating_point(void **state)
{
    CHECK(rf_keep_terms(keep_of("0.07"), 100) == 7);
    CHECK(rf_keep_terms(keep_of("0.07"), 101) == 8);
    CHECK(rf_keep_terms(keep_of("0.001"), 1) == 1);
    CHECK(rf_keep_terms(keep_of("1"), 32000) == 32000);
}

static void test_a_bad_ratio_is_refused_by_name(void **state)
{
    const char *const bad[] = {"0",
                               "-0.1",
                               "1.001",
                               "0.0005",
                               "0.1234",
                               "101%",
                               "%",
                               "half",
                               "1e308",
                               "nan",
                               "0.1000000000000000000000000000000009"};
    rf_keep keep = 5;
    for (size_t i = 0; i < RF_COUNT(bad); i++)
        CHECK_FAILS(rf_keep_parse(&keep, bad[i], &err), RF_EINVAL, bad[i]);
    CHECK(keep == 5);
}

static rf_fleet fleet_of(const char *text)
{
    rf_fleet fleet;
    CHECK_OK(rf_fleet_parse(&fleet, text, &err));
    return fleet;
}

static void test_a_fleet_reads_however_it_is_spaced(void **state)
{
    const char *const spellings[] = {"0.4:40,0.1:60", "40%:40%, 10%: 60%",
                                     " 0.4 : 40 , 0.1 : 60 "};
    for (size_t i = 0; i < RF_COUNT(spellings); i++) {
        rf_fleet fleet = fleet_of(spellings[i]);
        CHECK(fleet.count == 2);
        CHECK(fleet.keeps[0] == 400 && fleet.shares[0] == 40);
        CHECK(fleet.keeps[1] == 100 && fleet.shares[1] == 60);
        CHECK(rf_fleet_least(&fleet) == 100 && rf_fleet_most(&fleet) == 400);
    }
}

static void test_a_bad_fleet_is_refused_with_the_reason(void **state)
{
    static const char *const cases[][2] = {
        {"", "not a ratio"},        {"0.1,", "not a ratio"},
        {"0,1", "decimal comma"},   {"0.1:60,0.4", "every class a share"},
        {"0.1:0", "share '0'"},     {"0.1:", "share ''"},
        {"0.1:1:2", "share '1:2'"}, {"0.1,10%", "10% is given twice"},
        {"2:1", "from 0.001 to 1"},
    };
    rf_fleet fleet = {0};
    for (size_t i = 0; i < RF_COUNT(cases); i++)
        CHECK_FAILS(rf_fleet_parse(&fleet, cases[i][0], &err), RF_EINVAL,
                    cases[i][1]);
    CHECK(fleet.count == 0);
}

static void test_a_fleet_has_a_limited_number_of_classes(void **state)
{
    rf_text text = {0};
    rf_text_append(&text, "1");
    for (int i = 1; i < RF_MAX_FLEET_CLASSES; i++)
        rf_text_append(&text, ",%d%%", i);
    rf_fleet fleet = fleet_of(text.bytes);
    CHECK(fleet.count == RF_MAX_FLEET_CLASSES);
    rf_text_append(&text, ",0.999");
    CHECK_FAILS(rf_fleet_parse(&fleet, text.bytes, &err), RF_EINVAL, "at most");
    free(rf_text_finish(&text));
}

static void test_clients_are_shared_out_by_largest_remainder(void **state)
{
    static const struct {
        const char *fleet;
        size_t sizes[3];
    } cases[] = {
        {"0.1", {3}},
        {"0.1:60,0.4:40", {6, 4}},
        {"0.1,0.2,0.3", {4, 4, 3}},             /* ties go to the first */
        {"0.1:14,0.2:47,0.3:39", {1, 5, 4}},    /* of 1.4, 4.7 and 3.9 */
        {"0.1:1,0.2:1,0.3:98", {0, 0, 2}},      /* a class may be empty */
        {"0.1:0.1,0.2:0.2,0.3:0.7", {1, 2, 7}}, /* inexact in binary */
    };
    for (size_t i = 0; i < RF_COUNT(cases); i++) {
        const size_t *sizes = cases[i].sizes;
        rf_fleet fleet = fleet_of(cases[i].fleet);
        rf_member *members;
        CHECK_OK(rf_fleet_enlist(&members, &fleet,
                                 sizes[0] + sizes[1] + sizes[2], &err));
        for (size_t k = 0, c = 0; k < fleet.count; k++)
            for (size_t end = c + sizes[k]; c < end; c++) {
                char name[32];
                snprintf(name, sizeof name, "client-%zu", c);
                assert_string_equal(members[c].name, name);
                CHECK(members[c].keep == fleet.keeps[k]);
            }
        free(members);
    }
}

static void test_fleets_survive_any_failed_allocation(void **state)
{
    rf_fleet fleet;
    rf_member *members = NULL;
    for (long nth = 1;
         STARVES(nth, rf_fleet_parse(&fleet, "0.1:3,0.4:1", &err)); nth++)
        continue;
    for (long nth = 1; STARVES(nth, rf_fleet_enlist(&members, &fleet, 4, &err));
         nth++)
        CHECK(!members);
    free(members);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_thousandth_parses_as_a_ratio_or_percentage),
        cmocka_unit_test(test_terms_round_up_without_floating_point),
        cmocka_unit_test(test_a_bad_ratio_is_refused_by_name),
        cmocka_unit_test(test_a_fleet_reads_however_it_is_spaced),
        cmocka_unit_test(test_a_bad_fleet_is_refused_with_the_reason),
        cmocka_unit_test(test_a_fleet_has_a_limited_number_of_classes),
        cmocka_unit_test(test_clients_are_shared_out_by_largest_remainder),
        cmocka_unit_test(test_fleets_survive_any_failed_allocation),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
