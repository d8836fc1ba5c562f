#include "tests/fuzz/harness.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/file.h"

rf_error err;
static const char *corpus;
static int descriptor;

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    const char *last = (*argv)[*argc - 1];
    corpus = rf_path_is_folder(last) ? last : NULL;
    descriptor = memfd_create("body", 0);
    REQUIRE(descriptor >= 0);
    fuzz_prepare();
    return 0;
}

void fuzz_failed(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s is false; the last error was: %s\n", file, line,
            condition, err.message);
    abort();
}

bool fuzz_accepted(rf_status status)
{
    REQUIRE(status == RF_OK || (status == RF_EINVAL && err.message[0]));
    err.message[0] = '\0';
    return status == RF_OK;
}

void fuzz_seed(const void *bytes, size_t size)
{
    static int count;
    if (!corpus)
        return;
    rf_path path;
    REQUIRE_OK(rf_path_format(&path, &err, "%s/seed-%d", corpus, count++));
    FILE *file = fopen(path.text, "wb");
    REQUIRE(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

void fuzz_seed_parcel(const rf_cargo *cargo, const rf_report *report)
{
    rf_framed file = fuzz_file_of_cargo(NULL, cargo, report);
    size_t size = (size_t)rf_frames_content(file.size);
    uint8_t *content = rf_malloc(size, 1);
    REQUIRE(content);
    REQUIRE_OK(rf_framed_read(content, &file, 0, size, &err));
    fuzz_seed(content, size);
    free(content);
}

rf_packed fuzz_frames(const uint8_t *content, size_t size)
{
    rf_packed frames = {.size = (size_t)rf_frames_size(size)};
    frames.bytes = rf_malloc(frames.size, 1);
    REQUIRE(frames.bytes);
    for (size_t i = 0, at = 0; at < size; i++, at += RF_FRAME_CONTENT) {
        uint8_t *frame = frames.bytes + i * RF_FRAME_SIZE;
        size_t step = rf_min(size - at, RF_FRAME_CONTENT);
        memcpy(frame, content + at, step);
        rf_frame_seal(frame, step, FUZZ_KEY, i);
    }
    return frames;
}

rf_framed fuzz_empty_file(uint64_t size)
{
    REQUIRE(ftruncate(descriptor, 0) == 0);
    return (rf_framed){descriptor, size, FUZZ_KEY, "the body"};
}

rf_framed fuzz_file_of_content(const uint8_t *content, size_t size)
{
    rf_packed frames = fuzz_frames(content, size);
    rf_framed file = fuzz_empty_file(frames.size);
    REQUIRE_OK(
        rf_write_at(file.fd, frames.bytes, frames.size, 0, file.path, &err));
    free(frames.bytes);
    return file;
}

rf_framed fuzz_file_of_cargo(uint64_t *digest, const rf_cargo *cargo,
                             const rf_report *report)
{
    rf_parcel *parcel;
    REQUIRE_OK(rf_parcel_create(&parcel, cargo, report, FUZZ_KEY, &err));
    rf_framed file = fuzz_empty_file(rf_parcel_size(parcel));
    REQUIRE_OK(rf_parcel_write(digest, file.fd, parcel, file.path, &err));
    rf_parcel_destroy(parcel);
    return file;
}

rf_plan *fuzz_plan(const rf_model *model)
{
    enum { TERMS = 2 };
    rf_plan *plan;
    REQUIRE_OK(rf_plan_create(&plan, model, &(rf_member){"one", 500}, 1, &err));
    for (size_t layer = 0; layer < model->count; layer++) {
        const rf_tensor *t = &model->tensors[layer];
        if (t->role != RF_ROLE_FACTOR)
            continue;
        rf_terms *terms = &plan->layers[layer].terms;
        rf_draw *draw = plan->layers[layer].draws;
        REQUIRE_OK(rf_terms_reserve(terms, t, TERMS, &err));
        REQUIRE_OK(rf_draw_reserve(draw, TERMS, &err));
        memcpy(terms->u, t->data, TERMS * rf_tensor_rows(t) * sizeof(float));
        memcpy(terms->v, t->data, TERMS * rf_tensor_cols(t) * sizeof(float));
        for (uint32_t i = 0; i < TERMS; i++) {
            terms->index[i] = (int32_t)i;
            draw->slot[i] = i;
            draw->omega[i] = 1.5F;
        }
    }
    return plan;
}
