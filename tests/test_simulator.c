/* Whole rounds, with clients that misbehave, on each back end and on several
 * ranks. */
#include <math.h>

#include <stdio.h>
#include <string.h>

#include "server/simulator.h"
#include "tests/support/networks.h"
#include "tests/support/ranks.h"

enum { CLIENTS = 4, EACH = 24, RANKS = 3 };

/* One letter for each client says how it behaves. */
enum {
    HONEST = '.',
    DECLINES = 'd',
    EMPTY = 'e',
    POISONS = 'n',
    OVERFLOWS = 'o',
    BREAKS = 'x'
};

typedef struct {
    rf_local local;
    uint32_t indices[EACH];
    char habit;
} client;

typedef struct {
    toy toy;
    client clients[CLIENTS];
    rf_settings settings;
    job *job;

    char warnings[4096];
    rf_metrics metrics; /* of the last round */

} trial;

static rf_status behave(rf_report *out, const rf_task *task, void *context,
                        rf_error *why)
{
    client *c = context;
    if (c->habit == DECLINES || c->habit == BREAKS)
        return rf_fail(why, c->habit == DECLINES ? RF_EDECLINED : RF_EIO,
                       "its battery is flat");
    RF_TRY(rf_train_locally(out, task, &c->local, why));
    float *values = rf_model_find(task->shard, "mid.weight")->data;
    if (c->habit != HONEST)
        values[3] = c->habit == OVERFLOWS ? 1e38F : NAN;
    if (c->habit == EMPTY)
        *out = (rf_report){0, NAN};
    return RF_OK;
}

static void note_warning(rf_log_level level, const char *message, void *context)
{
    char *log = ((trial *)context)->warnings;
    snprintf(log + strlen(log), sizeof((trial *)0)->warnings - strlen(log),
             "%s\n", message);
}

static rf_status note_round(void *context, rf_metrics *metrics, rf_error *why)
{
    ((trial *)context)->metrics = *metrics;
    return RF_OK;
}

static trial *trial_create(const char *habits, rf_rule rule, backend_kind kind)
{
    trial *t = rf_calloc(1, sizeof *t);
    CHECK(t);
    t->toy = toy_create("{type: conv, out: 8, kernel: 3}, {type: groupnorm, "
                        "groups: 2}, {type: relu}, {type: conv, name: mid, "
                        "out: 12, kernel: 3}, {type: linear, out: 9}",
                        (rf_extent){1, 4, 4}, (size_t)CLIENTS * EACH);
    for (size_t i = 0; i < CLIENTS; i++) {
        client *c = &t->clients[i];
        for (size_t j = 0; j < EACH; j++)
            c->indices[j] = (uint32_t)(i * EACH + j);
        c->local =
            (rf_local){&t->toy.network, {t->toy.data, c->indices, EACH - i}};
        c->habit = habits[i];
    }
    t->settings = (rf_settings){
        .seed = 1,
        .rounds = 2,
        .clients = CLIENTS,
        .per_round = CLIENTS,
        .strategy = RF_COLLECTIVE,
        .rule = rule,
        .recipe = {.epochs = 1,
                   .batch = 8,
                   .rate = 0.05,
                   .momentum = 0.9,
                   .clip_norm = 1},
    };
    t->job = job_start(1, kind, NULL);
    return t;
}

static void trial_destroy(trial *t)
{
    job_end(t->job);
    toy_destroy(&t->toy);
    free(t);
}

static rf_status run(trial *t)
{
    static const rf_member members[CLIENTS] = {
        {"a", 300}, {"b", 300}, {"c", 300}, {"d", 600}};
    rf_simulation simulation = {
        .settings = &t->settings,
        .members = members,
        .train = behave,
        .contexts = t->clients,
        .context_size = sizeof(client),
        .observer = {t, note_warning, note_round},
    };
    RF_TRY(rf_engine_create(&simulation.engine, t->toy.model,
                            &t->job->posts[RF_LEADER], &err));
    rf_status st = rf_simulate(&simulation, &err);
    if (st == RF_OK)
        st = rf_model_fetch(t->toy.model, &err);
    rf_engine_destroy(simulation.engine);
    return st;
}

static trial *finished(const char *habits, rf_rule rule, backend_kind kind)
{
    trial *t = trial_create(habits, rule, kind);
    CHECK_OK(run(t));
    return t;
}

static void test_no_examples_leave_the_model_unchanged_and_say_why(void **state)
{
    for (rf_rule rule = RF_FEDHM; rule <= RF_DELTA; rule++) {
        trial *t = finished("eeee", rule, OPENBLAS),
              *fresh = trial_create("....", rule, OPENBLAS);
        CHECK(same_tensor_bytes(t->toy.model, fresh->toy.model));
        CHECK(t->metrics.round == 2 && t->metrics.clients == 0 &&
              isnan(t->metrics.train_loss));
        CHECK(strstr(t->warnings,
                     "round 1 leaves out c: it trained on no examples\n"));
        CHECK(strstr(
            t->warnings,
            "round 2 has no usable update, so the model is unchanged\n"));
        trial_destroy(t);
        trial_destroy(fresh);
    }
}

static void
test_a_nan_update_is_refused_and_the_round_equals_one_without_it(void **state)
{
    for (rf_rule rule = RF_FEDHM; rule <= RF_DELTA; rule++) {
        trial *without = finished(".d..", rule, OPENBLAS),
              *with = finished("....", rule, OPENBLAS);
        CHECK(!same_tensor_bytes(with->toy.model, without->toy.model) &&
              !with->warnings[0]);
        CHECK(strstr(without->warnings, "leaves out b: its battery is flat\n"));
        CHECK(without->metrics.bytes_down == with->metrics.bytes_down &&
              without->metrics.bytes_up < with->metrics.bytes_up);
        for (size_t i = 0; i < 2; i++) {
            trial *t = finished(i ? ".o.." : ".n..", rule, OPENBLAS);
            CHECK(same_tensor_bytes(t->toy.model, without->toy.model));
            CHECK(t->metrics.clients == 3 && t->metrics.left_out == 1 &&
                  t->metrics.train_loss == without->metrics.train_loss);
            CHECK(strstr(t->warnings, "round 1 leaves out b: its update of "
                                      "'mid.weight' is not finite"));
            trial_destroy(t);
        }
        trial_destroy(with);
        trial_destroy(without);
    }
}

static void test_a_run_that_cannot_progress_stops_with_the_cause(void **state)
{
    trial *t = trial_create("nnnn", RF_FEDHM, OPENBLAS);
    t->settings.rounds = 1000;
    CHECK_FAILS(run(t), RF_ENUMERIC,
                "no usable update came in 10 rounds; round 10 leaves out a: "
                "its update");
    t->clients[2].habit = BREAKS;
    CHECK_FAILS(run(t), RF_EIO, "c: its battery is flat");
    trial_destroy(t);
}

/* The two differ by float32 rounding, which two short rounds amplify a little.
 */
static void
test_a_back_end_with_its_own_memory_trains_the_same_model(void **state)
{
    for (rf_rule rule = RF_FEDHM; rule <= RF_DELTA; rule++) {
        trial *a = finished("....", rule, REFERENCE),
              *b = finished("....", rule, OPENBLAS);
        for (size_t i = 0; i < a->toy.model->count; i++)
            CHECK_CLOSE(a->toy.model->tensors[i].data,
                        b->toy.model->tensors[i].data,
                        held_values(&a->toy.model->tensors[i]), 1e-3);
        trial_destroy(a);
        trial_destroy(b);
    }
}

static void test_updates_that_wait_on_disk_give_the_same_bytes(void **state)
{
    trial *in_memory = finished(".dn.", RF_FEDHM, OPENBLAS),
          *t = trial_create(".dn.", RF_FEDHM, OPENBLAS);
    rf_path folder = scratch_path("");
    t->job->posts[RF_LEADER].spill_folder = folder.text;
    CHECK_OK(run(t));
    CHECK(same_tensor_bytes(t->toy.model, in_memory->toy.model));
    fault_arm(FAULT_DISK, 1);
    CHECK_FAILS(run(t), RF_EIO, "No space left");
    fault_disarm();
    trial_destroy(t);
    trial_destroy(in_memory);
}

static void test_three_ranks_give_the_bytes_of_one(void **state)
{
    trial *alone = finished(".dn.", RF_DELTA, OPENBLAS),
          *t = trial_create(".dn.", RF_DELTA, OPENBLAS);
    job_end(t->job);
    t->job = job_start(RANKS, OPENBLAS, NULL);
    CHECK_OK(run(t));
    CHECK(same_tensor_bytes(t->toy.model, alone->toy.model) &&
          strcmp(t->warnings, alone->warnings) == 0);
    trial_destroy(t);
    trial_destroy(alone);
}

static void test_running_out_of_memory_is_reported(void **state)
{
    trial *t = trial_create("....", RF_FEDHM, OPENBLAS);
    t->settings.rounds = 1;
    t->settings.guard = 1;
    for (long nth = 1; STARVES(nth, run(t));)
        nth++;
    trial_destroy(t);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            test_no_examples_leave_the_model_unchanged_and_say_why),
        cmocka_unit_test(
            test_a_nan_update_is_refused_and_the_round_equals_one_without_it),
        cmocka_unit_test(test_a_run_that_cannot_progress_stops_with_the_cause),
        cmocka_unit_test(
            test_a_back_end_with_its_own_memory_trains_the_same_model),
        cmocka_unit_test(test_updates_that_wait_on_disk_give_the_same_bytes),
        cmocka_unit_test(test_three_ranks_give_the_bytes_of_one),
        cmocka_unit_test(test_running_out_of_memory_is_reported),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
