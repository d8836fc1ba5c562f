/* The open round on disk, when writes fail and the power goes. */
#include <string.h>

#include "server/spool.h"
#include "tests/support/federation.h"
#include "tests/support/files.h"

enum { SEATS = 3 };

typedef struct {
    federation f;
    rf_member members[SEATS];
    rf_round round;
    rf_spool spool;
} scene;

static rf_spool open_spool(const scene *s)
{
    rf_spool spool;
    CHECK_OK(rf_spool_open(&spool, scratch_path("run").text, s->f.model,
                           RF_WIRE_FLOAT32, &err));
    return spool;
}

/* Its updates take several frames. The spool borrows the federation's plan. */
static void set_scene(scene *s)
{
    static bool spare[SEATS] = {false, true, false};
    rf_model *model = model_of_every_role();
    add_whole_tensor(model, "long", RF_ROLE_DENSE, RF_F32, SHAPE(15000));
    s->f = federation_create(model, "0.2,0.5,1", SEATS);
    for (size_t seat = 0; seat < SEATS; seat++)
        s->members[seat] = (rf_member){&"abc"[seat], s -> f.plan->keeps[seat]};
    s->round = (rf_round){.number = 7,
                          .attempt = 2,
                          .count = SEATS,
                          .members = s->members,
                          .spare = spare};
    s->spool = open_spool(s);
    rf_spool_empty(&s->spool);
    s->spool.plan = s->f.plan;
}

/* Whether a restarted server finds the round, and if so just as it was. */
static bool recovers(const scene *s)
{
    rf_spool again = open_spool(s);
    rf_saved_round saved = {0};
    CHECK_OK(rf_spool_recover(&saved, &again, &err));
    bool found = again.plan != NULL;
    CHECK(!found ||
          (saved.round.number == 7 && saved.round.attempt == 2 &&
           saved.round.count == SEATS && again.first_id == s->spool.first_id));
    for (size_t seat = 0; found && seat < SEATS; seat++) {
        CHECK(strcmp(saved.round.members[seat].name, s->members[seat].name) ==
                  0 &&
              saved.round.spare[seat] == (seat == 1));
        rf_model *shard;
        CHECK_OK(rf_shard_create(&shard, again.plan, s->f.model, seat, &err));
        CHECK(same_tensor_bytes(shard, s->f.sent[seat]));
        const rf_tensor *tall = &shard->tensors[TALL];
        CHECK(!tall->terms ||
              memcmp((void *)tall->omega, s->f.sent[seat]->tensors[TALL].omega,
                     tall->terms * sizeof(float)) == 0);
        rf_model_destroy(shard);
    }
    rf_plan_destroy(again.plan);
    rf_saved_round_clear(&saved);
    return found;
}

static void test_a_round_is_stored_whole_or_not_at_all(void **state)
{
    scene s;
    set_scene(&s);
    bool struck = true;
    for (long nth = 1; struck; nth++) {
        rf_folder_empty(s.spool.folder.text);
        fault_arm(FAULT_DISK, nth);
        rf_status st = rf_spool_begin(&s.spool, &s.round, &err);
        struck = fault_disarm();
        CHECK(struck == (st != RF_OK));
        CHECK(recovers(&s) || struck);
    }
    federation_destroy(&s.f);
}

static void test_any_damage_to_a_stored_round_is_noticed(void **state)
{
    scene s;
    set_scene(&s);
    CHECK_OK(rf_spool_begin(&s.spool, &s.round, &err));
    file_bytes file = get_file(scratch_path("run/spool/round").text);
    rf_random random = test_random("damage");
    for (int trial = 0; trial < 300; trial++) {
        size_t at = rf_random_below(&random, trial % 3 ? file.length : 200);
        file.bytes[at] ^= 0x10;
        put_file("run/spool/round", file.bytes, trial % 2 ? at : file.length);
        file.bytes[at] ^= 0x10;
        rf_spool again = open_spool(&s);
        rf_saved_round saved = {0};
        CHECK(rf_spool_recover(&saved, &again, &err) != RF_OK);
        rf_plan_destroy(again.plan);
        rf_saved_round_clear(&saved);
    }
    free(file.bytes);
    federation_destroy(&s.f);
}

/* Leaves seat 0's whole update as a part, open. */
static rf_spool_file upload(const scene *s)
{
    rf_parcel *parcel;
    rf_spool_file part;
    CHECK_OK(rf_parcel_create(&parcel, &(rf_cargo){s->f.trained[0]},
                              &(rf_report){12, 0.5}, s->spool.first_id, &err));
    CHECK_OK(rf_spool_file_open(&part, &s->spool, 0, RF_SPOOL_NEW_PART, &err));
    CHECK_OK(rf_parcel_write(NULL, part.framed.fd, parcel, part.path, &err));
    part.framed.size = rf_parcel_size(parcel);
    rf_parcel_destroy(parcel);
    return part;
}

static void test_an_update_is_acknowledged_only_once_it_is_safe(void **state)
{
    scene s;
    set_scene(&s);
    bool struck = true;
    for (long nth = 1; struck; nth++) {
        CHECK_OK(rf_spool_begin(&s.spool, &s.round, &err));
        rf_spool_file part = upload(&s);
        rf_report report;
        fault_arm(FAULT_DISK, nth);
        rf_status st =
            rf_spool_accept(&report, &s.spool, 0, part.framed.size, &err);
        struck = fault_disarm();
        /* The file's sync, the rename and the folder's sync must all come
         * first. */
        CHECK(struck ? st == RF_EIO : st == RF_OK && nth == 4);

        rf_spooled found;
        CHECK_OK(rf_spool_inspect(&found, &s.spool, 0, &err));
        CHECK(struck ? !found.whole && found.size == 0
                     : found.whole && found.report.examples == 12 &&
                           found.size == part.framed.size);
        rf_spool_file_close(&part);
    }
    federation_destroy(&s.f);
}

static void
test_after_a_power_cut_an_upload_resumes_from_its_sound_frames(void **state)
{
    scene s;
    set_scene(&s);
    CHECK_OK(rf_spool_begin(&s.spool, &s.round, &err));
    rf_spool_file part = upload(&s);
    rf_spooled found;
    CHECK_OK(rf_spool_inspect(&found, &s.spool, 0, &err));
    CHECK(!found.whole &&
          found.size == part.framed.size / RF_FRAME_SIZE * RF_FRAME_SIZE &&
          found.size >= 3 * RF_FRAME_SIZE);

    static const char lost_page[4096];
    CHECK_OK(rf_write_at(part.framed.fd, lost_page, sizeof lost_page,
                         RF_FRAME_SIZE + 100, part.path, &err));
    CHECK_OK(rf_spool_inspect(&found, &s.spool, 0, &err));
    CHECK(!found.whole && found.size == RF_FRAME_SIZE);
    rf_spool_file_close(&part);
    federation_destroy(&s.f);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_round_is_stored_whole_or_not_at_all),
        cmocka_unit_test(test_any_damage_to_a_stored_round_is_noticed),
        cmocka_unit_test(test_an_update_is_acknowledged_only_once_it_is_safe),
        cmocka_unit_test(
            test_after_a_power_cut_an_upload_resumes_from_its_sound_frames),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
