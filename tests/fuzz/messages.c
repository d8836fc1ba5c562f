/* The short messages: Join and Poll, which a server reads, and Welcome,
 * Task and Outline, which a device does. The first byte says which. */
#include <string.h>

#include "client/orders.h"
#include "nn/program.h"
#include "server/holdout.h"
#include "tests/fuzz/harness.h"
#include "transport/outline.h"
#include "transport/sums.h"

enum { JOIN, POLL, WELCOME, TASK, OUTLINE, KINDS };

static const ProtobufCMessageDescriptor *const types[KINDS] = {
    &rf__pb__join__descriptor, &rf__pb__poll__descriptor,
    &rf__pb__welcome__descriptor, &rf__pb__task__descriptor,
    &rf__pb__outline__descriptor};

static void seed(uint8_t kind, const ProtobufCMessage *message)
{
    static uint8_t bytes[32768];
    size_t size = protobuf_c_message_get_packed_size(message), end = 1;
    bytes[0] = kind;
    /* Copies in a row are one message. Merging them takes more and more memory,
     * so the longer seeds run out of their budget. */
    for (size_t copies = 1; end + size <= sizeof bytes; copies++) {
        end += protobuf_c_message_pack(message, bytes + end);
        if (copies == 1 || copies == 2 || end + size > sizeof bytes)
            fuzz_seed(bytes, end);
    }
}

#define BASE(type) PROTOBUF_C_MESSAGE_INIT(&rf__pb__##type##__descriptor)

void fuzz_prepare(void)
{
    char *classes[] = {"coat", "caf\xC3\xA9"};
    rf_secret secret = {""};
    memset(secret.text, 'a', RF_SECRET_DIGITS);
    Rf__Pb__Data data = {BASE(data), 1, 28, 28, 2, classes, "0.5:0.25", true};
    Rf__Pb__Join join = {
        BASE(join), 1,    "pi", secret.text,       250, &data, true,
        true,       true, 2,    (uint64_t[]){5, 6}};
    Rf__Pb__Welcome welcome = {BASE(welcome), 1, 250, &data, 0.1};
    Rf__Pb__Poll__Decline decline = {BASE(poll__decline), 7, "no data",
                                     RF__PB__POLL__DECLINE__CODE__DATA};
    Rf__Pb__Histogram histogram = {BASE(histogram),
                                   11,
                                   2,
                                   (uint32_t[]){5, 900},
                                   2,
                                   (uint64_t[]){10, 30},
                                   2,
                                   (uint64_t[]){50, 10}},
                      *histograms = &histogram;
    Rf__Pb__NamedScore dice = {BASE(named_score), "dice", 0.5}, *named = &dice;
    Rf__Pb__Poll__Score score = {BASE(poll__score),
                                 3,
                                 100,
                                 0.7,
                                 0.8,
                                 6,
                                 (uint64_t[]){60, 60, 50, 40, 40, 30},
                                 4,
                                 (uint64_t[]){50, 10, 10, 30},
                                 1,
                                 &histograms,
                                 1,
                                 &named};
    Rf__Pb__Poll poll = {BASE(poll), &decline, &score, true};
    Rf__Pb__Recipe recipe = {BASE(recipe), 2,   32,   8,  true,
                             0.1,          0.9, 1e-4, 10, 5};
    Rf__Pb__Task task = {
        BASE(task), RF__PB__TASK__KIND__TRAIN, 3, 10, 7, 9, &recipe, 60000};
    Rf__Pb__Manifest__Tensor tensor = {BASE(manifest__tensor),
                                       "w",
                                       "F32",
                                       2,
                                       (uint64_t[]){4, 6},
                                       "factor"},
                             *tensors = &tensor;
    Rf__Pb__Manifest model = {BASE(manifest), .n_tensors = 1,
                              .tensors = &tensors};
    Rf__Pb__Outline outline = {BASE(outline), &model, 1, &(uint32_t){100}, 4};
    seed(OUTLINE, &outline.base);
    seed(JOIN, &join.base);
    seed(POLL, &poll.base);
    seed(WELCOME, &welcome.base);
    seed(TASK, &task.base);
}

static void inspect_data(const Rf__Pb__Data *data)
{
    if (!data)
        return;
    REQUIRE(rf_text_is_utf8(data->scaling));
    for (size_t i = 0; i < data->n_classes; i++)
        REQUIRE(rf_text_is_utf8(data->classes[i]));
}

static void inspect_join(const Rf__Pb__Join *join)
{
    REQUIRE(rf_text_is_utf8(join->name));
    if (fuzz_accepted(rf_name_check(join->name, &err)))
        REQUIRE(strlen(join->name) <= RF_MAX_NAME && !strchr(join->name, '\n'));
    if (rf_secret_is_valid(join->credential))
        REQUIRE(strlen(join->credential) == RF_SECRET_DIGITS);
    inspect_data(join->data);
}

/* Sums that the server lets through can be pooled, and give scores in range. */
static void inspect_score(const Rf__Pb__Poll__Score *score)
{
    rf_received_sums received;
    rf_holdout *holdout;
    if (!score || rf_sums_read(&received, score, &err) != RF_OK ||
        rf_holdout_create(&holdout, &err) != RF_OK)
        return;
    for (int twice = 0; twice < 2; twice++)
        REQUIRE(rf_holdout_add(holdout, "pi", 250, (rf_report){1},
                               &received.sums, &err) == RF_OK);
    json_t *scores = rf_holdout_json(holdout);
    if (received.sums.histogram_count && !received.sums.named.count)
        REQUIRE(rf_json_number_at(scores, "auc") <= 1);
    if (received.sums.counts.classes)
        REQUIRE(rf_json_number_at(scores, "macro_f1") <= 1);
    json_decref(scores);
    rf_holdout_destroy(holdout);
}

/* What a device lets through, it acts on without looking again. */
static void inspect_as_device(int kind, const uint8_t *bytes, size_t size)
{
    rf_welcome welcome;
    if (kind == WELCOME &&
        rf_welcome_read(&welcome, bytes, size, 500, &err) == RF_OK)
        REQUIRE(welcome.keep >= 1 && welcome.keep <= 500 &&
                welcome.holdout >= 0 && welcome.holdout < 1);
    rf_outline outline;
    if (kind == OUTLINE &&
        rf_outline_unpack(&outline, bytes, size, &err) == RF_OK) {
        REQUIRE(outline.class_count >= 1 && outline.classes[0] >= 1 &&
                rf_model_bytes(outline.model) < SIZE_MAX / 16);
        rf_model_destroy(outline.model);
    }
    rf_order order;
    if (kind != TASK || rf_order_read(&order, bytes, size, &err) != RF_OK ||
        order.kind != RF_ORDER_TRAIN)
        return;
    const rf_recipe *r = &order.recipe;
    REQUIRE(r->epochs >= 1 && r->batch >= 1 &&
            r->micro_batch <= RF_MAX_MICRO_BATCH);
    REQUIRE(r->rate >= 0 && r->momentum >= 0 && r->momentum < 1 &&
            r->decay >= 0 && r->dense_decay >= 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    int kind = data[0] % KINDS;
    inspect_as_device(kind, data + 1, size - 1);
    void *message;
    if (!fuzz_accepted(
            rf_message_unpack(&message, types[kind], data + 1, size - 1, &err)))
        return 0;
    REQUIRE(protobuf_c_message_check(message));
    if (kind == JOIN)
        inspect_join(message);
    if (kind == WELCOME)
        inspect_data(((Rf__Pb__Welcome *)message)->data);
    if (kind == POLL && ((Rf__Pb__Poll *)message)->decline)
        REQUIRE(*rf_decline_describe(
            (rf_decline)((Rf__Pb__Poll *)message)->decline->code));

    rf_packed again; /* reads every field */
    REQUIRE_OK(rf_message_pack(&again, message, &err));
    free(again.bytes);
    if (kind == POLL)
        inspect_score(((const Rf__Pb__Poll *)message)->score);
    rf_message_free(message);
    return 0;
}
