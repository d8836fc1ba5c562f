/* The element types that tensors are stored in, and conversions to float32. */
#ifndef RF_CORE_DTYPE_H
#define RF_CORE_DTYPE_H

#include <stdbool.h>
#include <stddef.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "tensors are read and written as they lie in memory");

typedef enum {
    RF_F32,
    RF_F64,
    RF_F16,
    RF_BF16,
    RF_I8,
    RF_I16,
    RF_I32,
    RF_I64,
    RF_U8,
    RF_U16,
    RF_U32,
    RF_U64,
    RF_BOOL,
} rf_dtype;

/* As safetensors spells them; ends with NULL. */
extern const char *const rf_dtype_names[];

size_t rf_dtype_size(rf_dtype dtype);

static inline bool rf_dtype_is_float(rf_dtype dtype)
{
    return dtype <= RF_BF16;
}

/* Between a floating type and float32, rounding to nearest even. The stored
 * side may be unaligned. */
void rf_dtype_decode(float *out, const void *stored, rf_dtype dtype,
                     size_t count);
void rf_dtype_encode(void *stored, const float *values, rf_dtype dtype,
                     size_t count);

/* most[i] = max(most[i], values[i]) for an integer or boolean type. */
void rf_dtype_raise(void *most, const void *values, rf_dtype dtype,
                    size_t count);

#endif
