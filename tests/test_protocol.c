/* Names, labels, secrets, and the packing of messages. */
#include <string.h>

#include "tests/support/tensors.h"
#include "transport/protocol.h"

static void test_a_label_is_16_lower_case_digits(void **state)
{
    uint64_t id = 0;
    assert_string_equal(rf_task_label_of(0xAB).text, "00000000000000ab");
    CHECK(rf_task_label_parse(&id, rf_task_label_of(UINT64_MAX).text) &&
          id == UINT64_MAX);
    CHECK(rf_task_label_parse(&id, "0123456789abcdef") &&
          id == 0x0123456789ABCDEF);
    static const char *const wrong[] = {"",
                                        "123456789abcdef",
                                        "00123456789abcdef",
                                        "0123456789ABCDEF",
                                        "0x23456789abcdef",
                                        " 123456789abcdef",
                                        "-123456789abcdef",
                                        "0123456789abcdef/"};
    for (size_t i = 0; i < RF_COUNT(wrong); i++)
        CHECK(!rf_task_label_parse(&id, wrong[i]) && id == 0x0123456789ABCDEF);
}

static void test_a_name_is_short_and_printable(void **state)
{
    char name[RF_MAX_NAME + 2] = "";
    CHECK_FAILS(rf_name_check(name, &err), RF_EINVAL, "not 0");
    memset(name, 'n', RF_MAX_NAME);
    CHECK_OK(rf_name_check(name, &err));
    name[RF_MAX_NAME] = 'n';
    CHECK_FAILS(rf_name_check(name, &err), RF_EINVAL, "not 65");
    CHECK_OK(rf_name_check("caf\xC3\xA9 no. 2?", &err));
    static const char *const wrong[] = {"a\n",       "a\x1B[2J", "a\x7F",
                                        "a\xC2\x85", "a\xC3",    "a\xC0\xAF"};
    for (size_t i = 0; i < RF_COUNT(wrong); i++)
        CHECK_FAILS(rf_name_check(wrong[i], &err), RF_EINVAL, "'a?");
}

static void test_every_digit_of_a_secret_is_random(void **state)
{
    rf_secret first, secret;
    bool varies[RF_SECRET_DIGITS] = {0};
    CHECK_OK(rf_secret_make(&first, &err));
    for (int trial = 0; trial < 16; trial++) { /* a false alarm in 2^58 */
        CHECK_OK(rf_secret_make(&secret, &err));
        CHECK(rf_secret_is_valid(secret.text));
        for (size_t i = 0; i < RF_SECRET_DIGITS; i++)
            varies[i] |= secret.text[i] != first.text[i];
    }
    CHECK(!memchr(varies, false, sizeof varies));
}

static void test_a_secret_is_64_lower_case_digits(void **state)
{
    char text[RF_SECRET_DIGITS + 2] = "";
    for (size_t length = 0; length < sizeof text; length++) {
        memset(text, 'f', length);
        CHECK(rf_secret_is_valid(text) == (length == RF_SECRET_DIGITS));
    }
    text[RF_SECRET_DIGITS] = '\n';
    CHECK(!rf_secret_is_valid(text));
    text[0] = 'F';
    CHECK(!rf_secret_is_valid(text + 1));
    text[RF_SECRET_DIGITS] = '\0';
    CHECK(!rf_secret_is_valid(text));
}

/* If the message unpacks, it must pack to the same bytes. */
static rf_status round_trip(const ProtobufCMessage *message)
{
    rf_packed packed, again = {0};
    RF_TRY(rf_message_pack(&packed, message, &err));
    ProtobufCMessage *copy = NULL;
    rf_status st = rf_message_unpack(&copy, message->descriptor, packed.bytes,
                                     packed.size, &err);
    CHECK((st == RF_OK) == (copy != NULL));
    if (st == RF_OK)
        st = rf_message_pack(&again, copy, &err);
    if (st == RF_OK)
        CHECK(again.size == packed.size &&
              memcmp(again.bytes, packed.bytes, packed.size) == 0);
    rf_message_free(copy);
    free(packed.bytes);
    free(again.bytes);
    return st;
}

static rf_status round_trip_join(char *name, char **classes, size_t count)
{
    Rf__Pb__Data data = RF__PB__DATA__INIT;
    data.classes = classes;
    data.n_classes = count;
    Rf__Pb__Join join = RF__PB__JOIN__INIT;
    join.name = name;
    join.data = &data;
    return round_trip(&join.base);
}

static void test_every_string_that_comes_out_is_utf8(void **state)
{
    char *classes[] = {"coat", "caf\xC3\xA9", "\xED\xA0\x80"};
    CHECK_OK(round_trip_join("pi", classes, 2));
    CHECK_FAILS(round_trip_join("pi", classes, 3), RF_EINVAL, "not a Join");
    CHECK_FAILS(round_trip_join("\xFF", classes, 2), RF_EINVAL, "not a Join");
}

static void test_unknown_fields_pass_and_broken_ones_do_not(void **state)
{
    static const uint8_t bytes[] = {0x7A, 2, 0xFF, 0xFF, 0x18, 1};
    for (size_t size = 0; size <= sizeof bytes; size++) {
        Rf__Pb__Poll *poll = NULL;
        rf_status st = rf_message_unpack(&poll, &rf__pb__poll__descriptor,
                                         bytes, size, &err);
        if (size == 0 || size == 4 || size == 6)
            CHECK(st == RF_OK && poll->goodbye == (size == 6));
        else
            CHECK_FAILS(st, RF_EINVAL, "not a Poll");
        rf_message_free(poll);
    }
}

static void **copies_of(void *item, size_t count)
{
    void **items = rf_malloc(count, sizeof *items);
    CHECK(items);
    for (size_t i = 0; i < count; i++)
        items[i] = item;
    return items;
}

static rf_status round_trip_tensors(char *name, size_t count)
{
    Rf__Pb__Manifest__Tensor tensor = RF__PB__MANIFEST__TENSOR__INIT;
    tensor.name = name;
    Rf__Pb__Manifest manifest = RF__PB__MANIFEST__INIT;
    manifest.tensors = (Rf__Pb__Manifest__Tensor **)copies_of(&tensor, count);
    manifest.n_tensors = count;
    rf_status st = round_trip(&manifest.base);
    free(manifest.tensors);
    return st;
}

/* protobuf-c lists the fields in slabs that double from 16, so its worst counts
 * are just past 16 (2^k - 1). */
static void test_the_budget_admits_the_densest_honest_messages(void **state)
{
    char **classes = (char **)copies_of("a", 65536);
    CHECK_OK(round_trip_join("pi", classes, 65521));
    CHECK_OK(round_trip_join("pi", classes, 65536));
    free(classes);
    CHECK_OK(round_trip_tensors("a", 65521));
    CHECK_OK(round_trip_tensors("a", 200000));
}

static void test_the_budget_refuses_a_flood_of_empty_messages(void **state)
{
    CHECK_FAILS(round_trip_tensors("", 10000), RF_EINVAL, "not a Manifest");
}

static void test_a_failed_allocation_is_not_blamed_on_the_message(void **state)
{
    char *classes[] = {"coat", "shirt"};
    long nth = 1;
    while (STARVES(nth, round_trip_join("pi", classes, 2)))
        nth++;
    CHECK(nth > 3); /* packing takes two, so the others were in unpacking */
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_label_is_16_lower_case_digits),
        cmocka_unit_test(test_a_name_is_short_and_printable),
        cmocka_unit_test(test_every_digit_of_a_secret_is_random),
        cmocka_unit_test(test_a_secret_is_64_lower_case_digits),
        cmocka_unit_test(test_every_string_that_comes_out_is_utf8),
        cmocka_unit_test(test_unknown_fields_pass_and_broken_ones_do_not),
        cmocka_unit_test(test_the_budget_admits_the_densest_honest_messages),
        cmocka_unit_test(test_the_budget_refuses_a_flood_of_empty_messages),
        cmocka_unit_test(test_a_failed_allocation_is_not_blamed_on_the_message),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
