/* The coordinator, on a clock that the tests move. */
#include <string.h>

#include "server/coordinator.h"
#include "tests/support/tensors.h"

static const rf_settings three_of_four = {
    .seed = 1, .rounds = 2, .clients = 4, .per_round = 3, .deadline_ms = 100};
static const rf_verdict all_sound[16];

static rf_action step(rf_coordinator *c, rf_event event)
{
    rf_action action;
    CHECK_OK(rf_coordinator_step(&action, c, &event, &err));
    return action;
}

static void join(rf_coordinator *c, const char *name, rf_keep keep)
{
    CHECK(step(c, (rf_event){.kind = RF_EVENT_JOIN,
                             .member = {name, keep},
                             .client = (size_t)name[0]}) == RF_ACTION_NONE);
}

static rf_action tick(rf_coordinator *c, uint64_t now_ms)
{
    return step(c, (rf_event){.kind = RF_EVENT_TICK, .now_ms = now_ms});
}

static rf_action update(rf_coordinator *c, uint64_t now_ms, uint64_t round,
                        size_t seat, uint64_t examples)
{
    return step(c, (rf_event){.kind = RF_EVENT_UPDATE,
                              .now_ms = now_ms,
                              .round = round,
                              .seat = seat,
                              .report = {examples, 1}});
}

/* Joins one client for each letter, with capitals in a larger class, and has
 * the shards ready at 1,000 ms. */
static rf_coordinator *in_training(const rf_settings *settings,
                                   uint64_t rounds_done, const char *letters)
{
    rf_coordinator *c;
    CHECK_OK(rf_coordinator_create(&c, settings, rounds_done, &err));
    for (; *letters; letters++)
        join(c, (char[]){*letters, 0}, *letters < 'a' ? 400 : 100);
    CHECK(tick(c, 0) == RF_ACTION_DECOMPOSE);
    CHECK(step(c, (rf_event){.kind = RF_EVENT_DECOMPOSED, .now_ms = 1000}) ==
          RF_ACTION_DISPATCH);
    return c;
}

/* Has everyone answer, and returns what follows the commit. */
static rf_action end_round(rf_coordinator *c)
{
    const rf_round *r = rf_coordinator_round(c);
    rf_action action = RF_ACTION_NONE;
    for (size_t seat = 0; action == RF_ACTION_NONE; seat++)
        action = update(c, 0, r->number, seat, 1);
    CHECK(action == RF_ACTION_FOLD);
    CHECK(step(c, (rf_event){.kind = RF_EVENT_FOLDED, .verdicts = all_sound}) ==
          RF_ACTION_COMMIT);
    return step(c, (rf_event){.kind = RF_EVENT_COMMITTED});
}

static void test_a_round_closes_when_everyone_has_answered(void **state)
{
    rf_coordinator *c = in_training(&three_of_four, 0, "abcd");
    const rf_round *r = rf_coordinator_round(c);
    CHECK(r->number == 1 && r->count == 3 && r->deadline_ms == 1100);
    CHECK(update(c, 1001, 1, 2, 30) == RF_ACTION_NONE);
    CHECK(
        step(c, (rf_event){.kind = RF_EVENT_DECLINE, .round = 1, .seat = 0}) ==
        RF_ACTION_NONE);
    CHECK(update(c, 1002, 1, 1, 0) == RF_ACTION_FOLD);
    CHECK(r->outcomes[0] == RF_DECLINED && r->outcomes[1] == RF_EMPTY &&
          r->outcomes[2] == RF_ACCEPTED);
    CHECK(r->examples[0] == 0 && r->examples[1] == 0 && r->examples[2] == 30);

    rf_verdict unsound[3] = {[2] = {&(rf_tensor){0}}};
    CHECK(step(c, (rf_event){.kind = RF_EVENT_FOLDED, .verdicts = unsound}) ==
          RF_ACTION_COMMIT);
    CHECK(r->outcomes[2] == RF_UNSOUND && r->examples[2] == 0);
    CHECK(step(c, (rf_event){.kind = RF_EVENT_COMMITTED}) ==
          RF_ACTION_DECOMPOSE);
    CHECK(r->number == 2 && r->outcomes[2] == RF_AWAITED);
    rf_coordinator_destroy(c);
}

static void test_a_client_that_never_answers_holds_a_round_only_to_its_deadline(
    void **state)
{
    rf_coordinator *c = in_training(&three_of_four, 0, "abcd");
    const rf_round *r = rf_coordinator_round(c);
    CHECK(update(c, 1050, 1, 0, 5) == RF_ACTION_NONE);
    CHECK(step(c, (rf_event){.kind = RF_EVENT_TICK, .now_ms = 1099}) ==
          RF_ACTION_NONE);
    CHECK(update(c, 1100, 1, 1, 7) == RF_ACTION_FOLD); /* just too late */
    CHECK(update(c, 1101, 1, 2, 9) == RF_ACTION_NONE);
    CHECK(r->outcomes[0] == RF_ACCEPTED && r->outcomes[1] == RF_SILENT &&
          r->outcomes[2] == RF_SILENT);
    CHECK(r->examples[0] == 5 && r->examples[1] == 0 && r->examples[2] == 0);
    rf_coordinator_destroy(c);
}

static void test_repeated_and_stale_answers_count_for_nothing(void **state)
{
    rf_coordinator *c = in_training(&three_of_four, 1, "abcd");
    const rf_round *r = rf_coordinator_round(c);
    for (uint64_t examples = 5; examples < 9; examples++) {
        CHECK(update(c, 1001, 2, 0, examples) == RF_ACTION_NONE);
        CHECK(update(c, 1001, 1, 1, examples) == RF_ACTION_NONE);
    }
    CHECK(r->examples[0] == 5 && r->outcomes[1] == RF_AWAITED);
    CHECK(end_round(c) == RF_ACTION_FINISH);
    rf_coordinator_destroy(c);
}

static void test_events_out_of_turn_are_refused(void **state)
{
    rf_coordinator *c = in_training(&three_of_four, 0, "abcd");
    rf_action action;
    CHECK_FAILS(rf_coordinator_step(
                    &action, c, &(rf_event){.kind = RF_EVENT_COMMITTED}, &err),
                RF_EINVAL, "not under way");
    CHECK_FAILS(rf_coordinator_step(
                    &action, c,
                    &(rf_event){.kind = RF_EVENT_UPDATE, .round = 1, .seat = 3},
                    &err),
                RF_EINVAL, "no seat 3");
    CHECK_FAILS(rf_coordinator_step(
                    &action, c,
                    &(rf_event){.kind = RF_EVENT_JOIN, .member = {"e", 0}},
                    &err),
                RF_EINVAL, "keep ratio of 0");
    CHECK(end_round(c) == RF_ACTION_DECOMPOSE);
    rf_coordinator_destroy(c);
}

static void test_joining_twice_counts_once(void **state)
{
    rf_coordinator *c;
    CHECK_OK(rf_coordinator_create(
        &c, &(rf_settings){.rounds = 1, .clients = 2, .per_round = 2}, 0,
        &err));
    join(c, "b", 100);
    join(c, "b", 400);
    CHECK(tick(c, 0) == RF_ACTION_NONE &&
          rf_coordinator_standing(c)->present == 1);
    join(c, "a", 100);
    CHECK(tick(c, 0) == RF_ACTION_DECOMPOSE);
    const rf_round *r = rf_coordinator_round(c);
    CHECK(r->members[1].keep == 400 && r->clients[0] == 'a' &&
          r->clients[1] == 'b');
    rf_coordinator_destroy(c);
}

static void
test_selection_is_uniform_and_ignores_arrival_and_restarts(void **state)
{
    enum { ROUNDS = 3000 };
    rf_settings settings = {.seed = 7,
                            .rounds = ROUNDS + 1,
                            .clients = 7,
                            .per_round = 3,
                            .deadline_ms = 1};
    rf_coordinator *steady = in_training(&settings, 0, "abcdefg");
    const rf_round *r = rf_coordinator_round(steady);
    size_t picks[7] = {0};
    for (uint64_t done = 0; done < ROUNDS; done++) {
        rf_coordinator *restarted = in_training(&settings, done, "gcafdbe");
        CHECK(memcmp(r->clients, rf_coordinator_round(restarted)->clients,
                     3 * sizeof *r->clients) == 0);
        CHECK(r->clients[0] < r->clients[1] && r->clients[1] < r->clients[2]);
        rf_coordinator_destroy(restarted);
        for (size_t seat = 0; seat < 3; seat++)
            picks[r->clients[seat] - 'a']++;
        CHECK(end_round(steady) == RF_ACTION_DECOMPOSE);
        step(steady, (rf_event){.kind = RF_EVENT_DECOMPOSED});
    }
    for (size_t client = 0; client < 7; client++)
        CHECK_FREQUENCY(picks[client], ROUNDS, 3.0 / 7);
    rf_coordinator_destroy(steady);
}

static void
test_a_round_without_its_quorum_waits_and_is_tried_again(void **state)
{
    rf_settings settings = {.rounds = 1,
                            .clients = 3,
                            .per_round = 3,
                            .quorum = 2,
                            .deadline_ms = 100};
    rf_coordinator *c = in_training(&settings, 0, "abc");
    const rf_round *r = rf_coordinator_round(c);
    update(c, 1001, 1, 0, 5);
    CHECK(tick(c, 1100) == RF_ACTION_ABANDON);
    CHECK(tick(c, 1200) == RF_ACTION_NONE &&
          rf_coordinator_standing(c)->present == 1);
    join(c, "z", 100); /* a late joiner, while b and c stay away */
    CHECK(tick(c, 2099) == RF_ACTION_NONE &&
          rf_coordinator_standing(c)->phase == RF_PAUSING);
    CHECK(tick(c, 2100) == RF_ACTION_DECOMPOSE);
    CHECK(r->number == 1 && r->attempt == 1 && r->count == 2 &&
          r->clients[1] == 'z' && r->accepted == 0);
    step(c, (rf_event){.kind = RF_EVENT_DECOMPOSED});
    CHECK(end_round(c) == RF_ACTION_FINISH);
    rf_coordinator_destroy(c);
}

static void test_rounds_may_be_weeks_apart(void **state)
{
    rf_settings settings = three_of_four;
    settings.interval_ms = (uint64_t)60 * 24 * 3600 * 1000;
    rf_coordinator *c = in_training(&settings, 0, "abcd");
    CHECK(end_round(c) == RF_ACTION_NONE &&
          tick(c, settings.interval_ms - 1) == RF_ACTION_NONE);
    step(c, (rf_event){.kind = RF_EVENT_LEAVE, .member.name = "a"});
    step(c, (rf_event){.kind = RF_EVENT_LEAVE, .member.name = "c"});
    CHECK(tick(c, settings.interval_ms) == RF_ACTION_DECOMPOSE);
    const rf_round *r = rf_coordinator_round(c);
    CHECK(r->count == 2 && r->clients[0] == 'b' && r->clients[1] == 'd');
    rf_coordinator_destroy(c);
}

static void
test_with_over_selection_a_quick_class_cannot_crowd_out_a_slow_one(void **state)
{
    size_t mixed = 0;
    for (uint64_t seed = 0; seed < 20; seed++) {
        rf_settings settings = {.seed = seed,
                                .rounds = 1,
                                .clients = 16,
                                .per_round = 4,
                                .over_select = 1.5,
                                .max_examples = 7};
        rf_coordinator *c = in_training(&settings, 0, "ABCDEFGHabcdefgh");
        const rf_round *r = rf_coordinator_round(c);
        size_t seats[2] = {0}, wanted[2] = {0}, accepted[2] = {0};
        rf_action action = RF_ACTION_NONE;
        for (size_t seat = 0; seat < r->count; seat++) { /* capitals first */
            size_t which = r->members[seat].keep == 100;
            seats[which]++;
            wanted[which] += !r->spare[seat];
            if (action == RF_ACTION_NONE)
                action = update(c, 0, 1, seat, 1000);
            accepted[which] += r->outcomes[seat] == RF_ACCEPTED;
            CHECK(r->examples[seat] ==
                  (r->outcomes[seat] == RF_SURPLUS ? 0 : 7));
        }
        CHECK(action == RF_ACTION_FOLD && r->accepted == 4);
        for (size_t which = 0; which < 2; which++)
            CHECK(accepted[which] == wanted[which] &&
                  seats[which] == (3 * wanted[which] + 1) / 2);
        mixed += wanted[0] && wanted[1];
        rf_coordinator_destroy(c);
    }
    CHECK(mixed > 10);
}

static void
test_a_restored_round_has_its_members_whoever_has_joined_since(void **state)
{
    rf_coordinator *before = in_training(&three_of_four, 0, "abcd"), *after;
    const rf_round *saved = rf_coordinator_round(before);
    CHECK_OK(rf_coordinator_create(&after, &three_of_four, 0, &err));
    CHECK_OK(rf_coordinator_restore(after, saved, 0, &err));
    join(after, "A", 100);
    CHECK(step(after, (rf_event){.kind = RF_EVENT_DECOMPOSED}) ==
          RF_ACTION_DISPATCH);
    CHECK(memcmp(rf_coordinator_round(after)->clients, saved->clients,
                 3 * sizeof *saved->clients) == 0);
    CHECK(end_round(after) == RF_ACTION_DECOMPOSE);
    CHECK_FAILS(rf_coordinator_restore(after, saved, 0, &err), RF_EINVAL,
                "not the next one");
    rf_coordinator_destroy(before);
    rf_coordinator_destroy(after);
}

static void test_the_rate_follows_its_schedule(void **state)
{
    rf_settings settings = {
        .rounds = 4, .recipe.rate = 0.2, .schedule = RF_COSINE};
    CHECK_NEAR(rf_settings_recipe(&settings, 1).rate, 0.2, 1e-15);
    CHECK_NEAR(rf_settings_recipe(&settings, 3).rate, 0.1, 1e-15);
    CHECK(rf_settings_recipe(&settings, 4).rate > 0);
    settings.schedule = RF_CONSTANT;
    CHECK(rf_settings_recipe(&settings, 4).rate == 0.2);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_round_closes_when_everyone_has_answered),
        cmocka_unit_test(
            test_a_client_that_never_answers_holds_a_round_only_to_its_deadline),
        cmocka_unit_test(test_repeated_and_stale_answers_count_for_nothing),
        cmocka_unit_test(test_events_out_of_turn_are_refused),
        cmocka_unit_test(test_joining_twice_counts_once),
        cmocka_unit_test(
            test_selection_is_uniform_and_ignores_arrival_and_restarts),
        cmocka_unit_test(
            test_a_round_without_its_quorum_waits_and_is_tried_again),
        cmocka_unit_test(test_rounds_may_be_weeks_apart),
        cmocka_unit_test(
            test_with_over_selection_a_quick_class_cannot_crowd_out_a_slow_one),
        cmocka_unit_test(
            test_a_restored_round_has_its_members_whoever_has_joined_since),
        cmocka_unit_test(test_the_rate_follows_its_schedule),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
