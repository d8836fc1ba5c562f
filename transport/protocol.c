#include "transport/protocol.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/file.h"
#include "core/memory.h"

static bool is_hex(const char *text, size_t digits)
{
    return strspn(text, "0123456789abcdef") == digits && !text[digits];
}

rf_task_label rf_task_label_of(uint64_t id)
{
    rf_task_label label;
    snprintf(label.text, sizeof label.text, "%016" PRIx64, id);
    return label;
}

bool rf_task_label_parse(uint64_t *id, const char *text)
{
    if (!is_hex(text, 16))
        return false;
    *id = strtoull(text, NULL, 16);
    return true;
}

rf_shown_name rf_name_defused(const char *name)
{
    rf_shown_name shown;
    snprintf(shown.text, sizeof shown.text, "%s", name);
    rf_text_defuse(shown.text);
    return shown;
}

rf_status rf_name_check(const char *name, rf_error *err)
{
    size_t length = strlen(name);
    if (length == 0 || length > RF_MAX_NAME)
        return rf_fail(err, RF_EINVAL,
                       "a device's name needs 1 to %d bytes, not %zu",
                       RF_MAX_NAME, length);
    if (strcmp(rf_name_defused(name).text, name) != 0)
        return rf_fail(err, RF_EINVAL,
                       "the name '%s' is not UTF-8 without control characters "
                       "and direction marks",
                       name);
    return RF_OK;
}

const char *rf_decline_describe(rf_decline code)
{
    static const char *const reasons[] = {
        [RF_DECLINE_UNSTATED] = "it gave no reason",
        [RF_DECLINE_DATA] = "it has no usable data",
        [RF_DECLINE_MEMORY] = "the task does not fit its memory",
        [RF_DECLINE_DIVERGED] = "its training diverged",
        [RF_DECLINE_CALLBACK] = "its training code passed the task up",
        [RF_DECLINE_REFUSED] = "its update was refused",
    };
    return reasons[(size_t)code < RF_COUNT(reasons) ? code
                                                    : RF_DECLINE_UNSTATED];
}

rf_status rf_secret_make(rf_secret *out, rf_error *err)
{
    uint8_t bits[RF_SECRET_DIGITS / 2];
    if (getentropy(bits, sizeof bits) != 0)
        return rf_fail_errno(err, "read", "the system's random bytes");
    for (size_t i = 0; i < sizeof bits; i++)
        snprintf(out->text + 2 * i, 3, "%02x", bits[i]);
    return RF_OK;
}

bool rf_secret_is_valid(const char *text)
{
    return is_hex(text, RF_SECRET_DIGITS);
}

rf_status rf_message_pack(rf_packed *out, const ProtobufCMessage *message,
                          rf_error *err)
{
    uint8_t *bytes = rf_malloc(protobuf_c_message_get_packed_size(message), 1);
    if (!bytes)
        return rf_fail_nomem(err);
    *out = (rf_packed){bytes, protobuf_c_message_pack(message, bytes)};
    return RF_OK;
}

/* Two bytes on the wire can ask for a struct of a hundred and more. */
typedef struct {
    size_t left_bytes;
    bool starved; /* the system ran out, which is not the message's fault */
} budget;

/* Most blocks are tiny, and rf_malloc's alignment would multiply their cost. */
static void *allocate_within(void *context, size_t size)
{
    budget *b = context;
    if (size > b->left_bytes)
        return NULL;
    b->left_bytes -= size;
    void *block;
    if (posix_memalign(&block, _Alignof(max_align_t), rf_max(size, 1)) == 0)
        return block;
    b->starved = true;
    return NULL;
}

static void release(void *context, void *pointer)
{
    free(pointer);
}

/* Our messages nest two deep at most, so this recursion is bounded. */
static bool holds_utf8(const ProtobufCMessage *message)
{
    const char *base = (const char *)message;
    for (unsigned f = 0; f < message->descriptor->n_fields; f++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[f];
        bool nested = field->type == PROTOBUF_C_TYPE_MESSAGE,
             repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
        if (!nested && field->type != PROTOBUF_C_TYPE_STRING)
            continue;
        void *const *items = (void *const *)(base + field->offset);
        size_t count = repeated
                           ? *(const size_t *)(base + field->quantifier_offset)
                           : *items != NULL;
        if (repeated)
            items = *items;
        for (size_t i = 0; i < count; i++)
            if (!(nested ? holds_utf8(items[i]) : rf_text_is_utf8(items[i])))
                return false;
    }
    return true;
}

rf_status rf_message_unpack(void *out, const ProtobufCMessageDescriptor *type,
                            const uint8_t *bytes, size_t size, rf_error *err)
{
    /* The densest honest message lists scalars with one-letter names, and takes
     * about 200 bytes for every 5. */
    budget b = {rf_mul(size + 1024, 44)};
    ProtobufCMessage *message = protobuf_c_message_unpack(
        type, &(ProtobufCAllocator){allocate_within, release, &b}, size, bytes);
    if (!message || !holds_utf8(message)) {
        rf_message_free(message);
        if (b.starved)
            return rf_fail_nomem(err);
        return rf_fail(err, RF_EINVAL, "the bytes are not a %s message",
                       type->short_name);
    }
    memcpy(out, &message, sizeof(void *));
    return RF_OK;
}

void rf_message_free(void *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}
