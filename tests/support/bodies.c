#include "tests/support/bodies.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "tests/support/tensors.h"

rf_packed body_of_content(const void *content, size_t size)
{
    rf_packed body = {rf_malloc(size + size / 2048 + 8, 1)};
    CHECK(body.bytes);
    for (size_t at = 0; at < size; at += 16384) {
        const uint8_t *from = (const uint8_t *)content + at;
        size_t step = rf_min(size - at, 16384);
        uint64_t sum = XXH3_64bits_withSeed(from, step, BODY_KEY + at / 16384);
        memcpy(body.bytes + body.size, from, step);
        body.size += step;
        for (int byte = 0; byte < 8; byte++)
            body.bytes[body.size++] = (uint8_t)(sum >> 8 * byte);
    }
    return body;
}

rf_packed body_of_manifest(const Rf__Pb__Manifest *manifest, size_t values)
{
    uint32_t size = (uint32_t)rf__pb__manifest__get_packed_size(manifest);
    uint8_t *content = rf_calloc(sizeof size + size + values, 1);
    CHECK(content);
    memcpy(content, &size, sizeof size);
    rf__pb__manifest__pack(manifest, content + sizeof size);
    rf_packed body = body_of_content(content, sizeof size + size + values);
    free(content);
    return body;
}

rf_packed body_of_cargo(const rf_cargo *cargo, const rf_report *report)
{
    rf_parcel *parcel;
    CHECK_OK(rf_parcel_create(&parcel, cargo, report, BODY_KEY, &err));
    size_t size = (size_t)rf_parcel_size(parcel);
    rf_packed body = {rf_malloc(size, 1)};
    CHECK(body.bytes);
    while (body.size < size)
        body.size += rf_parcel_read(body.bytes + body.size, parcel, body.size,
                                    size - body.size);
    rf_parcel_destroy(parcel);
    return body;
}

rf_framed body_file_empty(uint64_t size)
{
    static int fd = -1;
    if (fd >= 0)
        close(fd);
    rf_path path = scratch_path("body");
    unlink(path.text);
    fd = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    CHECK(fd >= 0);
    return (rf_framed){fd, size, BODY_KEY, "body"};
}

rf_framed body_file(rf_packed body)
{
    rf_framed file = body_file_empty(body.size);
    CHECK_OK(rf_write_at(file.fd, body.bytes, body.size, 0, file.path, &err));
    free(body.bytes);
    return file;
}

bool body_file_holds(const rf_framed *file, const void *bytes, size_t size)
{
    uint8_t *held = rf_malloc(size + 1, 1);
    CHECK(held);
    bool same = pread(file->fd, held, size + 1, 0) == (ssize_t)size &&
                memcmp(held, bytes, size) == 0;
    free(held);
    return same;
}

Rf__Pb__Manifest *body_manifest(size_t *values, const rf_framed *file)
{
    uint32_t size;
    CHECK_OK(rf_framed_read(&size, file, 0, sizeof size, &err));
    uint8_t *bytes = rf_malloc(size, 1);
    CHECK(bytes);
    CHECK_OK(rf_framed_read(bytes, file, sizeof size, size, &err));
    Rf__Pb__Manifest *manifest = rf__pb__manifest__unpack(NULL, size, bytes);
    CHECK(manifest);
    free(bytes);
    *values = (size_t)rf_frames_content(file->size) - sizeof size - size;
    return manifest;
}

static void add_typed(rf_model *model, const char *name, rf_role role,
                      rf_dtype dtype, rf_shape shape)
{
    rf_tensor *t = add_whole_tensor(model, name, role, dtype, shape);
    rf_random random = test_random(name);
    if (!rf_dtype_is_float(dtype))
        for (size_t i = 0; i < rf_tensor_bytes(t, 0); i++)
            ((uint8_t *)t->data)[i] =
                (uint8_t)rf_random_below(&random, dtype == RF_BOOL ? 2 : 256);
}

rf_model *awkward_model(void)
{
    rf_model *model = empty_model();
    add_typed(model, "empty", RF_ROLE_DENSE, RF_F32, SHAPE(3, 0));
    add_typed(model, "tall", RF_ROLE_FACTOR, RF_F32, SHAPE(1500, 13));
    /* One byte, so that the floats on one side or the other are unaligned. */
    add_typed(model, "flag", RF_ROLE_BUFFER, RF_BOOL, (rf_shape){0});
    add_typed(model, "wide", RF_ROLE_FACTOR, RF_F16, SHAPE(12, 170, 3, 3));
    add_typed(model, "frozen", RF_ROLE_FROZEN, RF_F32, SHAPE(7, 5));
    add_typed(model, "long", RF_ROLE_DENSE, RF_BF16, SHAPE(33001));
    add_typed(model, "scalar", RF_ROLE_DENSE, RF_F64, (rf_shape){0});
    add_typed(model, "counts", RF_ROLE_BUFFER, RF_I64, SHAPE(16500));
    for (rf_dtype dtype = RF_F32; rf_dtype_names[dtype]; dtype++)
        add_typed(model, rf_dtype_names[dtype], RF_ROLE_BUFFER, dtype,
                  SHAPE(3));
    add_typed(model, "last", RF_ROLE_FROZEN, RF_I16, SHAPE(2));
    CHECK_OK(rf_strings_split(&model->tensors[1].ties, "twin,caf\xC3\xA9", ',',
                              &err));
    CHECK_OK(rf_model_set(model, "note", "kept", &err));
    CHECK_OK(rf_model_set(model, "blank", "", &err));
    return model;
}

rf_plan *awkward_plan(const rf_model *model)
{
    static const rf_member members[AWKWARD_SEATS] = {
        {"weak", 200}, {"strong", 500}, {"whole", RF_KEEP_ALL}};
    rf_random random = test_random("awkward");
    return plan_with_random_terms(
        model, &(rf_dealer){RF_UNBIASED, .seed = rf_random_bits(&random),
                            .members = members, .member_count = AWKWARD_SEATS});
}

void round_to_wire(rf_model *model, rf_wire wire)
{
    for (rf_tensor *t = model->tensors; t < model->tensors + model->count;
         t++) {
        if (wire == RF_WIRE_FLOAT32 || !rf_dtype_is_float(t->dtype))
            continue;
        uint32_t *bits = t->data;
        for (size_t i = 0; i < rf_tensor_values(t, t->terms); i++)
            bits[i] = (bits[i] + 0x7FFF + (bits[i] >> 16 & 1)) & 0xFFFF0000;
    }
}
