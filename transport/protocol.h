/* What both ends agree on besides refract.proto; docs/protocol.md explains it.
 */
#ifndef RF_TRANSPORT_PROTOCOL_H
#define RF_TRANSPORT_PROTOCOL_H

#include "core/text.h"
#include "transport/refract.pb-c.h"

#define RF_PROTOCOL_VERSION 1

#define RF_MAX_NAME 64
#define RF_SECRET_DIGITS 64
#define RF_MAX_JOIN_BYTES \
    ((size_t)1 << 20) /* it lists classes; so does a Welcome */
#define RF_MAX_POLL_BYTES ((size_t)4096)
#define RF_MAX_SCORING_POLL_BYTES ((size_t)1 << 20) /* with a Score's sums */
#define RF_MAX_POLL_MS 25000

/* For strftime: how an invitation states its expiry. */
#define RF_UTC_FORMAT "%Y-%m-%dT%H:%M:%SZ"

#define RF_TYPE_PROTOBUF "application/x-protobuf"
#define RF_TYPE_PARCEL "application/octet-stream"
#define RF_HEADER_OFFSET "Upload-Offset"
#define RF_HEADER_LENGTH "Upload-Length"

/* The text of an ID in a path: 16 hexadecimal digits. */
typedef struct {
    char text[17];
} rf_task_label;
rf_task_label rf_task_label_of(uint64_t id);
bool rf_task_label_parse(uint64_t *id, const char *text);

rf_status rf_name_check(const char *name, rf_error *err);

/* A device's name as it may be shown. A run's folder can hold names with
 * direction marks, which rf_name_check refuses. */
typedef struct {
    char text[RF_MAX_NAME + 1];
} rf_shown_name;
rf_shown_name rf_name_defused(const char *name);

/* All that a device says of why it declines: Poll.Decline.Code. */
typedef enum {
    RF_DECLINE_UNSTATED,
    RF_DECLINE_DATA,
    RF_DECLINE_MEMORY,
    RF_DECLINE_DIVERGED,
    RF_DECLINE_CALLBACK,
    RF_DECLINE_REFUSED,
} rf_decline;

/* A code that is unknown counts as unstated. */
const char *rf_decline_describe(rf_decline code);

/* NaN is a score without an accuracy, as of a regression. */
static inline bool rf_accuracy_is_valid(double accuracy)
{
    return !(accuracy < 0 || accuracy > 1);
}

/* Credentials, tokens and invitations are all 256 random bits, in hexadecimal.
 */
typedef struct {
    char text[RF_SECRET_DIGITS + 1];
} rf_secret;
rf_status rf_secret_make(rf_secret *out, rf_error *err);
bool rf_secret_is_valid(const char *text);

/* Bytes that are to be freed. */
typedef struct {
    uint8_t *bytes;
    size_t size;
} rf_packed;
rf_status rf_message_pack(rf_packed *out, const ProtobufCMessage *message,
                          rf_error *err);

/* `out` points to a pointer to the message's type. Whatever the bytes, this
 * takes no more than a small multiple of their size in memory, and every string
 * that comes out is UTF-8. */
rf_status rf_message_unpack(void *out, const ProtobufCMessageDescriptor *type,
                            const uint8_t *bytes, size_t size, rf_error *err);
void rf_message_free(void *message); /* accepts NULL */

#endif
