/* Mutations of a parcel that keep its manifest well formed. Changing the length
 * of a nested field means changing three sizes at once, which mutations of
 * bytes seldom do. */
#include <string.h>

#include "core/random.h"
#include "tests/fuzz/harness.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room,
                               unsigned seed);

/* Holds one mutation's manifest, however many fields an input has. */
static _Alignas(max_align_t) uint8_t arena[8 << 20];
static size_t arena_used;

static void *take(void *context, size_t size)
{
    REQUIRE(size <= sizeof arena - arena_used);
    void *block = arena + arena_used;
    arena_used += rf_round_up(size, _Alignof(max_align_t));
    return block;
}

static void keep(void *context, void *block)
{
}

static size_t item_size(ProtobufCType type)
{
    if (type == PROTOBUF_C_TYPE_STRING || type == PROTOBUF_C_TYPE_MESSAGE)
        return sizeof(void *);
    return type == PROTOBUF_C_TYPE_UINT64 || type == PROTOBUF_C_TYPE_DOUBLE ? 8
                                                                            : 4;
}

static char *mutate_text(const char *text)
{
    size_t length = strlen(text), room = length + 64;
    uint8_t *copy = memcpy(take(NULL, room + 1), text, length + 1);
    copy[LLVMFuzzerMutate(copy, length, room)] = '\0';
    return (char *)copy;
}

/* Returns one item of a repeated field, or else drops or doubles one. */
static void *pick_item(uint8_t **items, size_t *count, size_t size,
                       rf_random *random)
{
    if (*count == 0)
        return NULL;
    size_t at = rf_random_below(random, *count) * size, end = *count * size;
    switch (rf_random_below(random, 6)) {
    case 0:
        memmove(*items + at, *items + at + size, end - at - size);
        --*count;
        return NULL;
    case 1:
        *items = memcpy(take(NULL, end + size), *items, end);
        memmove(*items + at + size, *items + at, end - at);
        ++*count;
        return NULL;
    default:
        return *items + at;
    }
}

/* Most of a manifest is in its nested messages, so they get more chances. */
static const ProtobufCFieldDescriptor *
pick_field(const ProtobufCMessageDescriptor *type, rf_random *random)
{
    for (int tries = 1;; tries++) {
        const ProtobufCFieldDescriptor *field =
            &type->fields[rf_random_below(random, type->n_fields)];
        if (field->type == PROTOBUF_C_TYPE_MESSAGE || tries == 4)
            return field;
    }
}

static void mutate_field(ProtobufCMessage *message, rf_random *random)
{
    const ProtobufCFieldDescriptor *field =
        pick_field(message->descriptor, random);
    size_t size = item_size(field->type);
    void *item = (char *)message + field->offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        item = pick_item(item,
                         (size_t *)((char *)message + field->quantifier_offset),
                         size, random);
    if (!item)
        return;
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        mutate_field(*(ProtobufCMessage **)item, random);
    else if (field->type == PROTOBUF_C_TYPE_STRING)
        *(char **)item = mutate_text(*(char **)item);
    else
        LLVMFuzzerMutate(item, size, size);
}

static Rf__Pb__Manifest *manifest_of(size_t *values, const uint8_t *data,
                                     size_t size)
{
    uint32_t head;
    if (size < sizeof head)
        return NULL;
    memcpy(&head, data, sizeof head);
    if (head > size - sizeof head)
        return NULL;
    *values = size - sizeof head - head;
    arena_used = 0;
    return rf__pb__manifest__unpack(&(ProtobufCAllocator){take, keep}, head,
                                    data + sizeof head);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room,
                               unsigned seed)
{
    rf_random random = rf_random_stream(seed, "mutate", 0, "");
    size_t values;
    Rf__Pb__Manifest *manifest =
        rf_random_below(&random, 3) ? manifest_of(&values, data, size) : NULL;
    if (manifest) {
        mutate_field(&manifest->base, &random);
        uint32_t head = (uint32_t)rf__pb__manifest__get_packed_size(manifest);
        if (sizeof head + head + values <= room) {
            memmove(data + sizeof head + head, data + size - values, values);
            memcpy(data, &head, sizeof head);
            rf__pb__manifest__pack(manifest, data + sizeof head);
            return sizeof head + head + values;
        }
    }
    return LLVMFuzzerMutate(data, size, room);
}
