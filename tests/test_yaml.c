#include <string.h>

#include "formats/yaml.h"
#include "tests/support/files.h"

/* As {key@line=value ...}, [item ...] or ~. */
static void outline(rf_text *out, const rf_yaml *node)
{
    static const char *const marks[][2] = {
        {"~", ""}, {"", ""}, {"[", "]"}, {"{", "}"}};
    if (node->key)
        rf_text_append(out, "%s@%zu=", node->key, node->line);
    rf_text_append(out, "%s%s", marks[node->kind][0],
                   node->text ? node->text : "");
    for (size_t i = 0; i < node->count; i++) {
        rf_text_append(out, "%s", i ? " " : "");
        outline(out, &node->items[i]);
    }
    rf_text_append(out, "%s", marks[node->kind][1]);
}

static void check_reads(const void *bytes, size_t length, const char *expected)
{
    rf_yaml root;
    CHECK_OK(
        rf_yaml_read(&root, put_file("run.yaml", bytes, length).text, &err));
    rf_text text = {0};
    outline(&text, &root);
    char *found = rf_text_finish(&text);
    assert_string_equal(found, expected);
    free(found);
    rf_yaml_clear(&root);
}

static rf_status try_read(const char *path)
{
    rf_yaml root = {0};
    rf_status st = rf_yaml_read(&root, path, &err);
    rf_yaml_clear(&root);
    return st;
}

static rf_status try_parse(const char *text)
{
    rf_yaml root = {0};
    rf_status st = rf_yaml_parse(&root, text, strlen(text), &err);
    rf_yaml_clear(&root);
    return st;
}

static void test_every_way_of_saving_a_file_gives_one_tree(void **state)
{
    static const char *const forms[] = {
        "a: é\nb: [1, 2]\nc:\n",
        "\uFEFFa: é\r\nb: [1, 2]\r\nc: ~",
        "a: é\rb: [1, 2]\rc: null\r",
        "a : 'é'  # note\nb: [\"1\", 2, ]\nc: \n...\n---\n",
        "{\"a\":\"\\u00e9\",\n\t\"b\": [1,2],\n\t\"c\":null}",
    };
    const char *expected = "{a@1=é b@2=[1 2] c@3=~}";
    for (size_t i = 0; i < RF_COUNT(forms); i++)
        check_reads(forms[i], strlen(forms[i]), expected);

    uint16_t wide[] = u"\uFEFFa: é\r\nb: [1, 2]\r\nc:\r\n";
    check_reads(wide, sizeof wide - 2, expected);
    for (size_t i = 0; i < RF_COUNT(wide); i++)
        wide[i] = (uint16_t)(wide[i] << 8 | wide[i] >> 8);
    check_reads(wide, sizeof wide - 2, expected);
}

static void test_scalars_keep_their_text(void **state)
{
    check_reads(LITERAL("- 010\n- 1e-3\n- no\n- 'null'\n- ''\n- 0.1:60,0.4:40"),
                "[010 1e-3 no null  0.1:60,0.4:40]");
    check_reads(LITERAL(""), "~");
    check_reads(LITERAL("# only a comment\n---\n"), "~");
}

static void test_mistake_is_named_with_its_line(void **state)
{
    static const char *const cases[][2] = {
        {"a: 1\nb: 2\na: 3\n", "line 3: 'a' is already set on line 1"},
        {"a: &x 1\nb: *x\n", "line 2: aliases are not supported"},
        {"a: 1\ndense: *.bias\n",
         "put quotes round a value that begins with *"},
        {"a:\n\tb: 1\n", "indent with spaces"},
        {"data: \"C:\\Users\"\n", "single quotes"},
        {"```yaml\na: 1\n```\n", "Markdown"},
        {"a:\u00A0b\nc: 1\n", "no-break space"},
        {"// note\n{\"a\": 1}\n", "a comment begins with #"},
        {"[\"\\ud83d\\ude00\"]", "not a surrogate pair"},
        {"a: 1\n---\nb: 2\n", "line 3: a second document"},
        {"a: 1\n[b]: 2\n", "line 2: a key must be a plain word"},
        {"a: \"\\0\"\n", "line 1: a value holds a NUL"},
        {"a: [1\nb: 2\n", "line 2: not valid YAML"},
        {"a: caf\xE9\nb: 1\n", "save the file as UTF-8"},
    };
    for (size_t i = 0; i < RF_COUNT(cases); i++) {
        rf_path path = put_text("run.yaml", cases[i][0]);
        CHECK_FAILS(try_read(path.text), RF_EINVAL, cases[i][1]);
        CHECK(strstr(err.message, path.text));
    }
}

static void test_depth_and_size_are_limited(void **state)
{
    static char text[RF_YAML_MAX_BYTES + 2];
    memset(text, '[', RF_YAML_MAX_DEPTH);
    memset(text + RF_YAML_MAX_DEPTH, ']', RF_YAML_MAX_DEPTH);
    CHECK_OK(try_parse(text));
    memset(text, '[', RF_YAML_MAX_BYTES);
    CHECK_FAILS(try_parse(text), RF_EINVAL, "nested more than 16 deep");
    memset(text, 'a', RF_YAML_MAX_BYTES);
    CHECK_OK(try_parse(text));
    text[RF_YAML_MAX_BYTES] = 'a';
    CHECK_FAILS(try_parse(text), RF_EINVAL, "limit of 1 MiB");

    rf_text keys = {0};
    for (int i = 0; i < 1025; i++)
        rf_text_append(&keys, "k%d:\n", i);
    char *map = rf_text_finish(&keys);
    CHECK(map);
    CHECK_FAILS(try_parse(map), RF_EINVAL, "line 1025: more than 1024 keys");
    free(map);
}

static void test_damage_and_lack_of_memory_are_survived(void **state)
{
    rf_path path = put_text(
        "damaged.yaml",
        "a: {b: [1, 'x'], c: \"\\u00e9\"}\nd:\n  - e: |\n      text\n");
    check_survives_no_memory(try_read, path.text);
    check_survives_damage(try_read, path.text, SIZE_MAX, 1000);
}

static void test_booleans_have_their_usual_spellings(void **state)
{
    static const char *const words[] = {"False", "TRUE", "no",
                                        "Yes",   "off",  "on"};
    bool value;
    for (size_t i = 0; i < RF_COUNT(words); i++)
        CHECK(rf_yaml_parse_bool(&value, words[i]) && value == (i % 2));
    CHECK(!rf_yaml_parse_bool(&value, "maybe"));
}

/* As a whole document, as a map's value, and in a list within brackets. */
static void check_round_trip(const char *value)
{
    static const char *const places[][2] = {
        {"", "\n"}, {"key: ", "\n"}, {"[", "]"}};
    for (size_t i = 0; i < RF_COUNT(places); i++) {
        rf_text text = {0};
        rf_text_append(&text, "%s", places[i][0]);
        rf_yaml_append_scalar(&text, value);
        rf_text_append(&text, "%s", places[i][1]);
        char *bytes = rf_text_finish(&text);
        rf_yaml root;
        CHECK(bytes);
        CHECK_OK(rf_yaml_parse(&root, bytes, strlen(bytes), &err));
        const rf_yaml *node = root.count == 1 ? root.items : &root;
        CHECK(node->kind == RF_YAML_SCALAR);
        assert_string_equal(node->text, value);
        rf_yaml_clear(&root);
        free(bytes);
    }
}

static void test_any_text_is_written_so_that_it_reads_back(void **state)
{
    static const char *const pieces[] = {
        "a",           "1",      ".",
        "...",         "-",      "---",
        "null",        "NULL",   "~",
        " ",           "\t",     "\n",
        "\r",          "\1",     "\x7F",
        "\"",          "'",      "\\",
        ":",           "#",      "*",
        "&",           "!",      "%",
        "|",           ">",      "?",
        ",",           "[",      "}",
        "é",           "語",     "😀",
        "\xC2\x85",    "\u00A0", "\u2028",
        "\u2029",      "\uFEFF", "\xEF\xBF\xBE",
        "\xEF\xBF\xBF"};
    check_round_trip("");
    for (size_t i = 0; i < RF_COUNT(pieces); i++)
        check_round_trip(pieces[i]);
    rf_random random = test_random("scalars");
    for (size_t i = 0; i < 3000; i++) {
        rf_text text = {0};
        for (size_t n = 2 + i % 5; n > 0; n--)
            rf_text_append(&text, "%s",
                           pieces[rf_random_below(&random, RF_COUNT(pieces))]);
        char *value = rf_text_finish(&text);
        CHECK(value);
        check_round_trip(value);
        free(value);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_way_of_saving_a_file_gives_one_tree),
        cmocka_unit_test(test_scalars_keep_their_text),
        cmocka_unit_test(test_mistake_is_named_with_its_line),
        cmocka_unit_test(test_depth_and_size_are_limited),
        cmocka_unit_test(test_damage_and_lack_of_memory_are_survived),
        cmocka_unit_test(test_booleans_have_their_usual_spellings),
        cmocka_unit_test(test_any_text_is_written_so_that_it_reads_back),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
