/* Making the one-line message that goes with a failure. */
#ifndef RF_CORE_ERROR_H
#define RF_CORE_ERROR_H

#include "include/refract.h" /* rf_status and rf_error */

#define RF_PRINTF(string, first) __attribute__((format(printf, string, first)))

void rf_error_set(rf_error *err, const char *format, ...) RF_PRINTF(2, 3);

/* Puts "CONTEXT: " in front of the message. */
void rf_error_prefix(rf_error *err, const char *format, ...) RF_PRINTF(2, 3);

/* Macros, so that static analysis sees which status comes back. */
#define rf_fail(err, status, ...) \
    (rf_error_set(err, __VA_ARGS__), (rf_status)(status))
#define rf_fail_in(err, status, ...) \
    (rf_error_prefix(err, __VA_ARGS__), (rf_status)(status))
#define rf_fail_nomem(err) rf_fail(err, RF_ENOMEM, "out of memory")

/* Passes a failure up, from a function that has nothing to release. */
#define RF_TRY(call)                  \
    do {                              \
        rf_status rf_tried_ = (call); \
        if (rf_tried_ != RF_OK)       \
            return rf_tried_;         \
    } while (0)

#endif
