#include "core/dtype.h"

#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

const char *const rf_dtype_names[] = {"F32", "F64", "F16",  "BF16", "I8",
                                      "I16", "I32", "I64",  "U8",   "U16",
                                      "U32", "U64", "BOOL", NULL};

size_t rf_dtype_size(rf_dtype dtype)
{
    static const unsigned char sizes[] = {4, 8, 2, 2, 1, 2, 4,
                                          8, 1, 2, 4, 8, 1};
    return sizes[dtype];
}

typedef union {
    float value;
    uint32_t bits;
} float_bits;

static float from_f16(uint16_t half)
{
    uint32_t exponent = half >> 10 & 0x1FU, fraction = half & 0x3FFU;
    uint32_t rebiased = exponent == 0x1F ? 0xFF : exponent + 112;
    float_bits x = {.value = (float)fraction * 0x1p-24F}; /* if subnormal */
    if (exponent)
        x.bits = (rebiased << 23) | (fraction << 13);
    x.bits |= (half & 0x8000U) << 16;
    return x.value;
}

/* Drops the low `shift` bits, rounding to nearest even. */
static uint32_t round_off(uint32_t bits, unsigned shift)
{
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

static uint16_t to_f16(float value)
{
    uint32_t sign = signbit(value) ? 0x8000 : 0, half;
    float_bits x = {.value = fabsf(value)};
    if (isnan(value))
        half = 0x7E00;
    else if (x.value >= 0x1p16F)
        half = 0x7C00;
    else if (x.value < 0x1p-14F)
        half = (uint32_t)lrintf(x.value * 0x1p24F);
    else
        half = round_off(x.bits - (112U << 23), 13);
    return (uint16_t)(sign | half);
}

static float from_bf16(uint16_t half)
{
    return (float_bits){.bits = (uint32_t)half << 16}.value;
}

static uint16_t to_bf16(float value)
{
    float_bits x = {.value = value};
    return (uint16_t)(isnan(value) ? 0x7FC0 : round_off(x.bits, 16));
}

void rf_dtype_decode(float *out, const void *stored, rf_dtype dtype,
                     size_t count)
{
    assert(rf_dtype_is_float(dtype));
    const char *bytes = stored;
    if (dtype == RF_F32) {
        memcpy(out, stored, count * sizeof *out);
    } else if (dtype == RF_F64) {
        for (size_t i = 0; i < count; i++) {
            double wide;
            memcpy(&wide, bytes + i * sizeof wide, sizeof wide);
            out[i] = (float)wide;
        }
    } else {
        for (size_t i = 0; i < count; i++) {
            uint16_t half;
            memcpy(&half, bytes + i * sizeof half, sizeof half);
            out[i] = dtype == RF_F16 ? from_f16(half) : from_bf16(half);
        }
    }
}

void rf_dtype_encode(void *stored, const float *values, rf_dtype dtype,
                     size_t count)
{
    assert(rf_dtype_is_float(dtype));
    char *bytes = stored;
    if (dtype == RF_F32) {
        memcpy(stored, values, count * sizeof *values);
    } else if (dtype == RF_F64) {
        for (size_t i = 0; i < count; i++) {
            double wide = values[i];
            memcpy(bytes + i * sizeof wide, &wide, sizeof wide);
        }
    } else {
        for (size_t i = 0; i < count; i++) {
            uint16_t half =
                dtype == RF_F16 ? to_f16(values[i]) : to_bf16(values[i]);
            memcpy(bytes + i * sizeof half, &half, sizeof half);
        }
    }
}

void rf_dtype_raise(void *most, const void *values, rf_dtype dtype,
                    size_t count)
{
    assert(!rf_dtype_is_float(dtype));
    size_t size = rf_dtype_size(dtype);
    /* Flipping the sign bit makes signed values compare as unsigned ones. */
    uint64_t flip = dtype <= RF_I64 ? (uint64_t)1 << (8 * size - 1) : 0;
    for (size_t at = 0; at < count * size; at += size) {
        uint64_t held = 0, offered = 0;
        memcpy(&held, (char *)most + at, size);
        memcpy(&offered, (const char *)values + at, size);
        if ((offered ^ flip) > (held ^ flip))
            memcpy((char *)most + at, &offered, size);
    }
}
