#include <dlfcn.h>
#include <math.h>
#include <string.h>
#include <zlib.h>

#include "formats/partition.h"
#include "formats/sum_tree.h"
#include "tests/support/files.h"

enum { CLASSES = 10, MOST = 20000 };

/* Equal classes, one after another. Only the labels matter here. */
static const rf_dataset *labelled(size_t count)
{
    static uint32_t labels[MOST];
    static rf_dataset data = {.labels = labels, .classes.count = CLASSES};
    data.count = count;
    for (size_t i = 0; i < count; i++)
        labels[i] = (uint32_t)(i * CLASSES / count);
    return &data;
}

static rf_status create(rf_partition **out, size_t count, const char *text,
                        size_t clients, double validation,
                        const char *seed_name)
{
    rf_partition_scheme scheme;
    RF_TRY(rf_partition_scheme_parse(&scheme, text, &err));
    rf_random random = test_random(seed_name);
    return rf_partition_create(out, labelled(count), scheme, clients,
                               validation, rf_random_bits(&random), &err);
}

static void tally(uint8_t *uses, rf_examples examples)
{
    for (size_t i = 0; i < examples.count; i++)
        uses[rf_examples_at(&examples, i)]++;
}

static void test_each_example_is_used_once_and_no_client_is_empty(void **state)
{
    static const struct {
        const char *scheme;
        size_t count, clients;
        double validation;
        size_t held;
    } cases[] = {
        {"dirichlet:0.01", MOST, 1000, 0, 0},
        {"dirichlet:0.01", 1000, 1000, 0, 0},
        {"dirichlet:1e-6", 1999, 1000, 0.1, 200},
        {"dirichlet:1e6", 100, 7, 0.07, 7},
        {"dirichlet:1", 5, 1, 0.5, 3},
        {"iid", 1003, 10, 0.001, 2},
    };
    for (size_t i = 0; i < RF_COUNT(cases); i++) {
        size_t clients = cases[i].clients,
               training = cases[i].count - cases[i].held;
        rf_partition *p;
        CHECK_OK(create(&p, cases[i].count, cases[i].scheme, clients,
                        cases[i].validation, ""));
        uint8_t by_client[MOST] = {0}, by_all[MOST] = {0};
        for (size_t c = 0; c < clients; c++) {
            rf_examples own = rf_partition_client(p, c);
            CHECK(own.count == training / clients ||
                  own.count == rf_ceil_div(training, clients));
            tally(by_client, own);
        }
        tally(by_all, rf_partition_training(p));
        assert_memory_equal(by_client, by_all, MOST);
        CHECK(rf_partition_validation(p).count == cases[i].held);
        tally(by_all, rf_partition_validation(p));
        for (size_t j = 0; j < cases[i].count; j++)
            CHECK(by_all[j] == 1);
        rf_partition_destroy(p);
    }
}

/* The chance that two of a client's examples share a class. */
static double purity(rf_examples examples)
{
    double counts[CLASSES] = {0}, pairs = 0, n = (double)examples.count;
    for (size_t i = 0; i < examples.count; i++)
        pairs += counts[examples.data->labels[rf_examples_at(&examples, i)]]++;
    return pairs / (n * (n - 1) / 2);
}

/* Under Dirichlet(A) the mean purity is (A + 1) / (10 A + 1). A client's has a
 * deviation below 0.2, so the mean of 1,000 is within 0.03 at 4.7 sigma; the
 * classes that run out for the last clients add up to 0.02. */
static void test_skew_grows_as_the_concentration_falls(void **state)
{
    static const struct {
        const char *scheme;
        double purity;
    } cases[] = {{"iid", 0.1},
                 {"dirichlet:1", 2.0 / 11},
                 {"dirichlet:0.1", 1.1 / 2},
                 {"dirichlet:0.01", 1.01 / 1.1}};
    double previous = 0;
    for (size_t i = 0; i < RF_COUNT(cases); i++) {
        rf_partition *p;
        CHECK_OK(create(&p, MOST, cases[i].scheme, 1000, 0, ""));
        double mean = 0;
        for (size_t c = 0; c < 1000; c++)
            mean += purity(rf_partition_client(p, c)) / 1000;
        CHECK_NEAR(mean, cases[i].purity, 0.05);
        CHECK(mean > previous);
        previous = mean;
        rf_partition_destroy(p);
    }
}

static bool are_same(rf_examples a, rf_examples b)
{
    return a.count == b.count &&
           memcmp(a.indices, b.indices, a.count * sizeof *a.indices) == 0;
}

static void test_seed_alone_decides_the_split(void **state)
{
    rf_partition *first, *again, *other, *iid;
    CHECK_OK(create(&first, 1000, "dirichlet:0.5", 10, 0.2, "one"));
    CHECK_OK(create(&again, 1000, "dirichlet:0.5", 10, 0.2, "one"));
    CHECK_OK(create(&other, 1000, "dirichlet:0.5", 10, 0.2, "another"));
    CHECK_OK(create(&iid, 1000, "iid", 3, 0.2, "one"));
    for (size_t c = 0; c < 10; c++) {
        rf_examples own = rf_partition_client(first, c);
        CHECK(are_same(own, rf_partition_client(again, c)));
        CHECK(!are_same(own, rf_partition_client(other, c)));
    }
    rf_examples held = rf_partition_validation(first);
    CHECK(are_same(held, rf_partition_validation(iid)));
    CHECK(!are_same(held, rf_partition_validation(other)));
    CHECK(purity(held) < 0.2); /* drawn from every class, not from the end */
    rf_partition_destroy(first);
    rf_partition_destroy(again);
    rf_partition_destroy(other);
    rf_partition_destroy(iid);
}

/* A CRC-32 of the order in which `each` examples of every class are dealt. */
static uint32_t split_of(const char *text, size_t classes, size_t each,
                         size_t clients)
{
    size_t count = classes * each;
    rf_dataset data = {.count = count,
                       .labels = rf_malloc(count, sizeof *data.labels),
                       .families = rf_malloc(count, 1),
                       .classes.count = classes};
    CHECK(data.labels && data.families);
    for (size_t i = 0; i < count; i++) {
        data.labels[i] = (uint32_t)(i / each);
        data.families[i] = (uint8_t)(i / each / 5);
    }
    rf_partition_scheme scheme;
    rf_partition *p;
    CHECK_OK(rf_partition_scheme_parse(&scheme, text, &err));
    CHECK_OK(rf_partition_create(&p, &data, scheme, clients, 0.1, 7, &err));
    rf_examples all = rf_partition_training(p);
    uLong crc =
        crc32_z(0, (const Bytef *)all.indices, all.count * sizeof *all.indices);
    rf_partition_destroy(p);
    free(data.labels);
    free(data.families);
    return (uint32_t)crc;
}

/* The checksums are those of the first release, whose runs resume on them. */
static void test_a_seed_gives_the_split_that_it_always_has(void **state)
{
    static const struct {
        const char *scheme;
        size_t classes, each, clients;
        uint32_t crc;
    } cases[] = {
        {"dirichlet:0.1", 1, 50, 3, 0xD0ED56D8},
        {"dirichlet:0.1", 10, 6000, 100, 0x9D386A9B},
        {"dirichlet:1e-6", 3000, 2, 20, 0xEDF05849},
        {"dirichlet:0.001", 3000, 1, 7, 0x354456AE},
        {"dirichlet:1e6", 1025, 3, 50, 0x48BCE641},
        {"pachinko:0.1:10", 100, 50, 50, 0x356F9D9E},
        {"dirichlet:0.1", RF_MAX_CLASSES, 2, 10, 0x0AC9B40E},
    };
    for (size_t i = 0; i < RF_COUNT(cases); i++)
        assert_int_equal(split_of(cases[i].scheme, cases[i].classes,
                                  cases[i].each, cases[i].clients),
                         cases[i].crc);
}

static size_t exponentials;

/* This stands in front of the C library's, to count the weights computed. */
double exp(double x)
{
    static double (*real)(double);
    if (!real)
        real = (double (*)(double))dlsym(RTLD_NEXT, "exp");
    exponentials++;
    return real(x);
}

/* A client weighs each class once, and a class that runs out reweighs the 12
 * levels of the tree. */
static void test_the_work_is_near_linear_in_the_classes(void **state)
{
    enum { MANY = 4096, CLIENTS = 10 };
    static const char *const schemes[] = {"dirichlet:1e-6", "dirichlet:0.1"};
    for (size_t i = 0; i < RF_COUNT(schemes); i++) {
        exponentials = 0;
        split_of(schemes[i], MANY, 2, CLIENTS);
        assert_in_range(exponentials, MANY, MANY * (CLIENTS + 12));
    }
}

static void test_the_tree_leaves_a_close_call_undecided(void **state)
{
    rf_sum_tree *tree;
    CHECK_OK(rf_sum_tree_create(&tree, 3, &err));
    rf_sum_tree_set(tree, 0, -1e6);
    rf_sum_tree_set(tree, 1, 0);
    rf_sum_tree_set(tree, 2, -1e6);
    rf_sum_tree_build(tree);
    size_t item;
    CHECK(rf_sum_tree_find(&item, tree, 0.5, 1e-9) && item == 1);
    rf_sum_tree_remove(tree, 1);
    CHECK(rf_sum_tree_find(&item, tree, 0.5 - 2e-9, 1e-9) && item == 0);
    CHECK(rf_sum_tree_find(&item, tree, 0.5 + 2e-9, 1e-9) && item == 2);
    CHECK(!rf_sum_tree_find(&item, tree, 0.5 - 5e-10, 1e-9));
    CHECK(!rf_sum_tree_find(&item, tree, 0.5 + 5e-10, 1e-9));
    rf_sum_tree_destroy(tree);
}

static void test_impossible_split_is_refused(void **state)
{
    rf_partition *p;
    CHECK_FAILS(create(&p, 10, "iid", 11, 0, ""), RF_EINVAL, "too few for 11");
    CHECK_FAILS(create(&p, 10, "iid", 10, 0.1, ""), RF_EINVAL,
                "9 training examples");
    CHECK_FAILS(create(&p, 10, "iid", 0, 0, ""), RF_EINVAL,
                "at least one client");
    static const double shares[] = {-0.5, 1, 10, NAN};
    for (size_t i = 0; i < RF_COUNT(shares); i++)
        CHECK_FAILS(create(&p, 10, "iid", 1, shares[i], ""), RF_EINVAL,
                    "validation share");
    static const char *const schemes[] = {"",
                                          "dirichlet",
                                          "dirichlet:",
                                          "dirichlet:0",
                                          "dirichlet:-1",
                                          "dirichlet:0,5",
                                          "dirichlet:1e7",
                                          "dirichlet:1:1",
                                          "pachinko:1",
                                          "pachinko:0:1"};
    for (size_t i = 0; i < RF_COUNT(schemes); i++)
        CHECK_FAILS(create(&p, 10, schemes[i], 1, 0, ""), RF_EINVAL,
                    "neither iid, natural,");
}

static rf_status try_create(const char *scheme)
{
    rf_partition *p = NULL;
    rf_status st = create(&p, 100, scheme, 10, 0.1, "");
    rf_partition_destroy(p);
    return st;
}

static void test_running_out_of_memory_is_reported(void **state)
{
    check_survives_no_memory(try_create, "dirichlet:1");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_example_is_used_once_and_no_client_is_empty),
        cmocka_unit_test(test_skew_grows_as_the_concentration_falls),
        cmocka_unit_test(test_seed_alone_decides_the_split),
        cmocka_unit_test(test_a_seed_gives_the_split_that_it_always_has),
        cmocka_unit_test(test_the_work_is_near_linear_in_the_classes),
        cmocka_unit_test(test_the_tree_leaves_a_close_call_undecided),
        cmocka_unit_test(test_impossible_split_is_refused),
        cmocka_unit_test(test_running_out_of_memory_is_reported),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
