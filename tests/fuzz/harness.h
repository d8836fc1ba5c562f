/* What the libFuzzer targets share. An input is the content of a body: it is
 * framed here, because no mutation would get past a checksum. */
#ifndef RF_TESTS_FUZZ_HARNESS_H
#define RF_TESTS_FUZZ_HARNESS_H

#include "core/memory.h"
#include "transport/parcel.h"
#include "transport/protocol.h"

#define FUZZ_KEY UINT64_MAX /* so that the second frame's seed wraps */

/* Each target defines these two. The first makes its fixtures and seeds. */
void fuzz_prepare(void);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

extern rf_error err;

#define REQUIRE(condition) \
    ((condition) ? (void)0 : fuzz_failed(__FILE__, __LINE__, #condition))
#define REQUIRE_OK(call) REQUIRE((call) == RF_OK)
_Noreturn void fuzz_failed(const char *file, int line, const char *condition);

/* Whether a decoder took its input. It may refuse only by blaming that input,
 * and with a reason. */
bool fuzz_accepted(rf_status status);

/* These add to the corpus folder, if the last argument names one. */
void fuzz_seed(const void *bytes, size_t size);
void fuzz_seed_parcel(const rf_cargo *cargo, const rf_report *report);

rf_packed fuzz_frames(const uint8_t *content, size_t size);

/* There is one file, in memory, and each of these replaces what it holds. */
rf_framed fuzz_empty_file(uint64_t size);
rf_framed fuzz_file_of_content(const uint8_t *content, size_t size);
rf_framed fuzz_file_of_cargo(uint64_t *digest, const rf_cargo *cargo,
                             const rf_report *report);

/* One member, who holds two terms of each factor tensor. */
rf_plan *fuzz_plan(const rf_model *model);

#endif
