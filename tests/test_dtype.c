/* Conversions between the stored types and float32. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "core/dtype.h"
#include "tests/support/check.h"

#define SIGN 0x8000U

typedef struct {
    rf_dtype dtype;
    unsigned fraction_bits, infinity;
    int bias;
} half_format;

static const half_format halves[] = {{RF_F16, 10, 0x7C00, 15},
                                     {RF_BF16, 7, 0x7F80, 127}};

/* What IEEE 754 says that positive bits mean. Infinity counts as the next power
 * of two, as it does in rounding. */
static double meaning(const half_format *f, unsigned bits)
{
    int exponent = (int)(bits >> f->fraction_bits);
    double fraction =
        ldexp(bits & ((1U << f->fraction_bits) - 1), -(int)f->fraction_bits);
    return exponent ? ldexp(1 + fraction, exponent - f->bias)
                    : ldexp(fraction, 1 - f->bias);
}

static float decode(const half_format *f, unsigned bits)
{
    float value;
    rf_dtype_decode(&value, &(uint16_t){(uint16_t)bits}, f->dtype, 1);
    return value;
}

static unsigned encode(const half_format *f, float value)
{
    uint16_t bits;
    rf_dtype_encode(&bits, &value, f->dtype, 1);
    return bits;
}

static void test_every_half_value_round_trips(void **state)
{
    for (const half_format *f = halves; f < halves + RF_COUNT(halves); f++)
        for (unsigned bits = 0; bits <= f->infinity; bits++) {
            float value =
                bits < f->infinity ? (float)meaning(f, bits) : INFINITY;
            CHECK(decode(f, bits) == value && encode(f, value) == bits);
            CHECK(decode(f, bits | SIGN) == -value);
            CHECK(encode(f, decode(f, bits | SIGN)) == (bits | SIGN));
        }
}

static void test_halves_round_to_nearest_and_ties_to_even(void **state)
{
    for (const half_format *f = halves; f < halves + RF_COUNT(halves); f++)
        for (unsigned low = 0; low < f->infinity; low++) {
            float tie = (float)((meaning(f, low) + meaning(f, low + 1)) / 2);
            unsigned even = low + low % 2;
            CHECK(encode(f, tie) == even && encode(f, -tie) == (even | SIGN));
            CHECK(encode(f, nextafterf(tie, 0)) == low);
            CHECK(encode(f, nextafterf(tie, INFINITY)) == low + 1);
        }
}

static void test_halves_overflow_to_infinity_and_underflow_to_zero(void **state)
{
    for (const half_format *f = halves; f < halves + RF_COUNT(halves); f++) {
        CHECK(encode(f, FLT_MAX) == f->infinity);
        CHECK(encode(f, -FLT_TRUE_MIN) == SIGN);
    }
}

/* Plain rounding would turn these two into infinity and zero. */
static void test_a_nan_stays_a_nan(void **state)
{
    const uint32_t awkward[] = {0x7F800001, 0xFFFFFFFF};
    for (const half_format *f = halves; f < halves + RF_COUNT(halves); f++) {
        for (unsigned bits = f->infinity + 1; bits < SIGN; bits++)
            CHECK(isnan(decode(f, bits)) && isnan(decode(f, bits | SIGN)));
        for (size_t i = 0; i < RF_COUNT(awkward); i++) {
            float value;
            memcpy(&value, &awkward[i], sizeof value);
            CHECK(isnan(decode(f, encode(f, value))));
        }
    }
}

static void test_stored_values_may_be_unaligned(void **state)
{
    const float values[] = {1.5F, -0.0F, 0x1p-20F, -INFINITY, 96};
    for (rf_dtype dtype = RF_F32; rf_dtype_is_float(dtype); dtype++) {
        _Alignas(8) char stored[1 + 8 * RF_COUNT(values) + 1] = {0};
        float back[RF_COUNT(values)];
        rf_dtype_encode(stored + 1, values, dtype, RF_COUNT(values));
        rf_dtype_decode(back, stored + 1, dtype, RF_COUNT(values));
        assert_memory_equal(back, values, sizeof values);
        CHECK(stored[1 + rf_dtype_size(dtype) * RF_COUNT(values)] == 0);
    }
}

static void test_each_type_has_the_size_in_its_name(void **state)
{
    for (rf_dtype dtype = RF_F32; dtype < RF_BOOL; dtype++) {
        const char *bits = strpbrk(rf_dtype_names[dtype], "123456789");
        CHECK(bits && strtoul(bits, NULL, 10) == 8 * rf_dtype_size(dtype));
    }
    CHECK(rf_dtype_size(RF_BOOL) == 1 && !rf_dtype_names[RF_BOOL + 1]);
}

/* All ones is the least of these if signed, and otherwise the greatest. */
static void test_raising_respects_sign_and_width(void **state)
{
    for (rf_dtype dtype = RF_I8; dtype <= RF_U64; dtype++) {
        size_t size = rf_dtype_size(dtype);
        bool is_signed = rf_dtype_names[dtype][0] == 'I';
        const int64_t held[] = {-1, 5, 100}, offered[] = {5, -1, 7};
        const int64_t larger[] = {is_signed ? 5 : -1, is_signed ? 5 : -1, 100};
        char most[24], values[24], expected[24];
        for (size_t i = 0; i < 3; i++) {
            memcpy(most + i * size, &held[i], size);
            memcpy(values + i * size, &offered[i], size);
            memcpy(expected + i * size, &larger[i], size);
        }
        rf_dtype_raise(most, values, dtype, 3);
        assert_memory_equal(most, expected, 3 * size);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_half_value_round_trips),
        cmocka_unit_test(test_halves_round_to_nearest_and_ties_to_even),
        cmocka_unit_test(
            test_halves_overflow_to_infinity_and_underflow_to_zero),
        cmocka_unit_test(test_a_nan_stays_a_nan),
        cmocka_unit_test(test_stored_values_may_be_unaligned),
        cmocka_unit_test(test_each_type_has_the_size_in_its_name),
        cmocka_unit_test(test_raising_respects_sign_and_width),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
