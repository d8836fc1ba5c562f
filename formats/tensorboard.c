/* A record is its length in 8 bytes, their checksum, an Event, and its
 * checksum. Numbers are little-endian, as every processor is that Refract runs
 * on. */
#include "formats/tensorboard.h"

#include <fcntl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/memory.h"
#include "formats/tensorboard.pb-c.h"

enum { HEAD = 12, TAIL = 4, MOST_SCALARS = 128, MOST_BYTES = 16384 };

struct rf_events {
    int fd;
    int64_t step; /* of the last event, or -1 */
    rf_path path;
};

/* CRC-32C, rotated and offset. */
static uint32_t checksum(const uint8_t *bytes, size_t count)
{
    uint32_t crc = ~0U;
    for (size_t i = 0; i < count; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xA282EAD8;
}

static void seal(uint8_t *bytes, size_t count)
{
    uint32_t sum = checksum(bytes, count);
    memcpy(bytes + count, &sum, sizeof sum);
}

static bool is_sealed(const uint8_t *bytes, size_t count)
{
    uint32_t sum = checksum(bytes, count);
    return memcmp(bytes + count, &sum, sizeof sum) == 0;
}

static rf_status write_event(rf_events *e, RfTensorboard__Event *event,
                             rf_error *err)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    event->has_wall_time = event->has_step = true;
    event->wall_time = (double)now.tv_sec + (double)now.tv_nsec / 1e9;
    uint8_t record[HEAD + MOST_BYTES + TAIL];
    uint64_t length = rf_tensorboard__event__get_packed_size(event);
    if (length > MOST_BYTES)
        return rf_fail(err, RF_EINVAL, "an event is too long for %s",
                       e->path.text);
    memcpy(record, &length, sizeof length);
    seal(record, sizeof length);
    seal(record + HEAD, rf_tensorboard__event__pack(event, record + HEAD));
    e->step = event->step;
    return rf_write_all(e->fd, record, HEAD + (size_t)length + TAIL,
                        e->path.text, err);
}

/* The size of the record at `offset`, or 0 if there is no sound one. */
static size_t read_step(int64_t *step, int fd, off_t offset)
{
    uint8_t record[HEAD + MOST_BYTES + TAIL] = {0};
    uint64_t length;
    ssize_t count = pread(fd, record, sizeof record, offset);
    memcpy(&length, record, sizeof length);
    if (length > MOST_BYTES || count < HEAD + (ssize_t)length + TAIL ||
        !is_sealed(record, sizeof length) ||
        !is_sealed(record + HEAD, (size_t)length))
        return 0;
    RfTensorboard__Event *event =
        rf_tensorboard__event__unpack(NULL, (size_t)length, record + HEAD);
    if (!event)
        return 0;
    *step = event->step;
    rf_tensorboard__event__free_unpacked(event, NULL);
    return HEAD + (size_t)length + TAIL;
}

static rf_status take_up(rf_events *e, const char *folder, int64_t last_step,
                         rf_error *err)
{
    RF_TRY(rf_path_join(&e->path, folder, RF_EVENTS_FILE, err));
    e->fd = open(e->path.text, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (e->fd < 0)
        return rf_fail_errno(err, "write", e->path.text);
    off_t kept = 0;
    int64_t step;
    for (size_t size;
         (size = read_step(&step, e->fd, kept)) && step <= last_step;
         kept += (off_t)size)
        e->step = step;
    if (kept < lseek(e->fd, 0, SEEK_END) && ftruncate(e->fd, kept) != 0)
        return rf_fail_errno(err, "trim", e->path.text);
    RfTensorboard__Event first = RF_TENSORBOARD__EVENT__INIT;
    first.file_version = "brain.Event:2";
    return kept ? RF_OK : write_event(e, &first, err);
}

rf_status rf_events_open(rf_events **out, const char *folder, int64_t last_step,
                         rf_error *err)
{
    rf_events *events = rf_malloc(1, sizeof *events);
    if (!events)
        return rf_fail_nomem(err);
    events->fd = -1;
    events->step = -1;
    rf_status st = take_up(events, folder, last_step, err);
    if (st != RF_OK) {
        rf_events_close(events);
        return st;
    }
    *out = events;
    return RF_OK;
}

void rf_events_close(rf_events *events)
{
    if (events && events->fd >= 0)
        close(events->fd);
    free(events);
}

rf_status rf_events_append(rf_events *events, const json_t *object,
                           const char *step_key, rf_error *err)
{
    RfTensorboard__Scalar scalars[MOST_SCALARS], *list[MOST_SCALARS];
    RfTensorboard__Summary summary = RF_TENSORBOARD__SUMMARY__INIT;
    RfTensorboard__Event event = RF_TENSORBOARD__EVENT__INIT;
    event.step = rf_json_integer_at(object, step_key);
    event.summary = &summary;
    summary.scalars = list;
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        if (!json_is_number(value) || strcmp(key, step_key) == 0 ||
            summary.n_scalars == MOST_SCALARS)
            continue;
        RfTensorboard__Scalar *s = &scalars[summary.n_scalars];
        list[summary.n_scalars++] = s;
        rf_tensorboard__scalar__init(s);
        s->tag = (char *)key;
        s->has_value = true;
        s->value = (float)json_number_value(value);
    }
    return event.step > events->step ? write_event(events, &event, err) : RF_OK;
}
