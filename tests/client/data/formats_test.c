#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "common/random.h"
#include "tests/client/data/rows.h"
#include "tests/support/fault.h"

#define ROW(a, b) "{\"a\": \"" a "\", \"b\": \"" b "\"}\n"
#define CLEAN ROW(" caf\xc3\xa9 ", "1") ROW("y", "2")

typedef struct {
    const char *name, *content, *expected;
} sample;

static const sample readable[] = {
    {"f.jsonl", CLEAN, CLEAN},
    {"f.jsonl",
     "\xef\xbb\xbf{\"a\":\" caf\\u00e9 \",\"b\":\"1\"}\r\n\r\n\xef\xbb\xbf{\"a\":\"y\",\"b\":\"2\"}", CLEAN},
    {"f.json", CLEAN, CLEAN},
    {"f.jsonl", "[\n" ROW(" caf\xc3\xa9 ", "1") "," ROW("y", "2") "]", CLEAN},
    {"f.json", "{\"version\": 1, \"data\": [" ROW(" caf\xc3\xa9 ", "1") "," ROW("y", "2") "]}", CLEAN},
    {"f.json", "{\"a\": {\"0\": \" caf\xc3\xa9 \", \"7\": \"y\"}, \"b\": {\"0\": \"1\", \"7\": \"2\"}}",
     CLEAN},
    {"f.json", "{\"a\": [\" caf\xc3\xa9 \", \"y\"], \"b\": [\"1\", \"2\"]}", CLEAN},
    {"f.json", "{\"a\": [1, 2], \"b\": [3]}", "{\"a\": [1, 2], \"b\": [3]}\n"},
    {"f.json", "{\"a\": [{\"x\": 1}], \"b\": [{\"x\": 2}]}", "{\"a\": [{\"x\": 1}], \"b\": [{\"x\": 2}]}\n"},
    {"f.txt", CLEAN, CLEAN},
    {"f.csv", "a,b\n caf\xc3\xa9 ,1\ny,2\n", CLEAN},
    {"f.csv", "a;b\r\n caf\xe9 ;1\r\n;\r\n\r\ny;2", CLEAN},
    {"f.csv", "a,b\r caf\xc3\xa9 ,1\ry,2\r", CLEAN},
    {"f.csv", "sep=|\n\"a\"|\"b\"\n\" caf\xc3\xa9 \"|\"1\"\ny|2\n", CLEAN},
    {"f.csv", "Export, of May,\nBy:,me\n\na,b,,\n caf\xc3\xa9 ,1,,\na,b\ny,2\n", CLEAN},
    {"f.csv", "a, b\n\" caf\xc3\xa9 \", 1\ny, \"2\"\n", CLEAN},
    {"f.tsv", "a\tb\n caf\xc3\xa9 \t1\ny\t2\n", CLEAN},
    {"f.txt", "a\tb\n caf\xc3\xa9 \t1\ny\t2\n", CLEAN},
    {"f.csv", "a,b\r\n\"x,\"\"\r\ny\",5\" disk\r\n", ROW("x,\\\"\\ny", "5\\\" disk")},
    {"f.csv", "text\nHello, world\ntext\n", "{\"text\": \"Hello, world\"}\n{\"text\": \"text\"}\n"},
    {"f.csv", "q,r\ntext,z\n", "{\"q\": \"text\", \"r\": \"z\"}\n"},
    {"f.tsv", "a\tb\tnote\nx\t1\n", "{\"a\": \"x\", \"b\": \"1\", \"note\": \"\"}\n"},
    /* A row that names more wanted columns than the header does is still a row. */
    {"f.csv", "id,text\n1,x\na,b\n", "{\"id\": \"1\", \"text\": \"x\"}\n{\"id\": \"a\", \"text\": \"b\"}\n"},
    {"f.csv", "id;text\n1;a,b\n", "{\"id\": \"1\", \"text\": \"a,b\"}\n"},
    {"f.csv", "q,r\n1,2\na,b\n", "{\"q\": \"1\", \"r\": \"2\"}\n{\"q\": \"a\", \"r\": \"b\"}\n"},
    {"f.csv", "q,r\n1,\"\na,b\n\"\n", "{\"q\": \"1\", \"r\": \"\\na,b\\n\"}\n"},
    {"f.csv", "text\na,b\nx\n", "{\"text\": \"a,b\"}\n{\"text\": \"x\"}\n"},
    {"f.csv", "Messages\na,b\n caf\xc3\xa9 ,1\ny,2\n", CLEAN},
    /* Windows-1252 that is UTF-8 by chance. */
    {"f.csv", "a,b\n\x84gro\xdf\x93,\xe9\xa0\xbb\n",
     ROW("\xe2\x80\x9egro\xc3\x9f\xe2\x80\x9c", "\xc3\xa9\xc2\xa0\xc2\xbb")},
    /* In GLUE's TSV a quote is an ordinary character; in pandas's it is not. */
    {"f.tsv", "a\tb\n\"x\t1\ny\t2\nz\"\t3\n", ROW("\\\"x", "1") ROW("y", "2") ROW("z\\\"", "3")},
    {"f.tsv", "a\tb\n\"Well, yes.\"\t1\n", ROW("\\\"Well, yes.\\\"", "1")},
    {"f.tsv", "a\tb\n\"x\"\t1\nsay \"y\"\t2\n", ROW("\\\"x\\\"", "1") ROW("say \\\"y\\\"", "2")},
    {"f.tsv", "a\tb\nx\t1\n\"say \"\"y\"\"\"\t2\n", ROW("x", "1") ROW("say \\\"y\\\"", "2")},
    {"f.tsv", "a\tb\n\"x\ny\"\t1\n", ROW("x\\ny", "1")},
    {"f.txt", " one \r\n \n{two}, \"2\"\n", "{\"text\": \" one \"}\n{\"text\": \"{two}, \\\"2\\\"\"}\n"},
    {"f.json", "[\"x\"]", "{\"text\": \"x\"}\n"},
    {"f.jsonl", "{\"a\": [1.50, -2e3, NaN, true], \"b\": \"\\ud83d\\ude00\\/\"}",
     "{\"a\": [1.50, -2e3, null, true], \"b\": \"\xf0\x9f\x98\x80/\"}\n"},
};

TEST_LOOP(files_as_people_save_them_are_read, ARRAY_COUNT(readable)) {
    assert_rows(test_write(readable[_i].name, readable[_i].content), readable[_i].expected);
}

static const sample refused[] = {
    {"f.jsonl", "", "f.jsonl has no rows"},
    {"f.csv", "a,b\n", "f.csv has no rows"},
    {"f.jsonl", CLEAN "{\"a\": \"x\"\n" CLEAN, "f.jsonl:3: invalid JSON: the row is not closed"},
    {"f.jsonl", CLEAN "{\"a\":\n" CLEAN, "f.jsonl:3: invalid JSON"},
    {"f.jsonl", CLEAN "{\"a\": \"x", "f.jsonl:3: invalid JSON: the file ends inside this row"},
    {"f.jsonl", CLEAN "{'a': 1}\n", "f.jsonl:3: invalid JSON: JSON's quotes are double"},
    {"f.jsonl", "{\"a\": 1, \"a\": 2}\n", "given twice"},
    {"f.jsonl", "{\"a\": \"\\ud83d\"}\n", "surrogate"},
    {"f.jsonl", CLEAN "7\n", "f.jsonl:3: a row must be a JSON object"},
    {"f.jsonl", ROW("x", "y") ROW("caf\xe9", "y"), "f.jsonl:2: the byte 0xe9 is not UTF-8"},
    {"f.json", "[" ROW("x", "y"), "the file ends inside the list that starts on line 1"},
    {"f.csv", "a,b\n\"x\ny\",1\nz\n", "f.csv:4: the row has 1 cell, but there are 2 columns"},
    {"f.tsv", "a\tnote\tb\nx\t1\n", "f.tsv:2: the row has 2 cells"},
    {"f.tsv", "a\tb\nx\t1\t2\n", "f.tsv:2: the row has 3 cells"},
    {"f.csv", "a,b\n\"x,1\ny,2\n", "f.csv:2: a quote is never closed"},
    {"f.csv", "a,b\n\"x\" y,1\n", "f.csv:2: text follows a closing quote"},
    {"f.csv", "a,b,a\n1,2,3\n", "columns 1 and 3 are both called 'a'"},
    {"f.csv", "a,b\n\xcf\xf0\xe8\xe2\xe5\xf2,1\n", "f.csv:2: the byte 0xcf is not UTF-8"},
    {"f.csv", "a,b\ncaf\xc3\xa9,1\ncaf\xe9,2\n", "f.csv:3: the byte 0xe9"},
    {"f.csv", "a,b\nIt\x92s,1\n\xc5\x9bpi,2\n",
     "f.csv:2: a byte here is not UTF-8, while line 3 is: the file mixes"},
    {"f.csv", "a,b\nIt\x92s,1\n\xe4\xbd\xa0\xe5\xa5\xbd,2\n", "the file mixes Windows-1252 with UTF-8"},
    {"f.arrow", "\xff\xff\xff\xff....", "to_parquet"},
    {"f.csv", "version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"},
    {"f.csv", "sep=\xc2\xa7\nx\xc2\xa7y\n1\xc2\xa7z\n", "f.csv:1: the delimiter after sep= must be an ASCII"},
    {"f.xlsx", "PK\3\4....", "an Excel workbook"},
    {"f.parquet", "PAR1\x15 and no more", "truncated"},
    {"f.parquet", "a,b\n", "not a Parquet file"},
};

TEST_LOOP(a_bad_file_is_refused_with_its_line_and_cause, ARRAY_COUNT(refused)) {
    assert_refused(test_write(refused[_i].name, refused[_i].content), refused[_i].expected);
}

TEST(a_missing_file_and_a_folder_are_input_errors) {
    assert_refused(test_path("none.jsonl"), "none.jsonl: No such file");
    assert_refused(test_path(""), "is not a file");
}

TEST(utf16_is_read_with_or_without_its_mark) {
    static const char bytes[] = "\xff\xfe"
                                "a\0\t\0b\0\r\0\n\0\xe9\0\t\0z\0";
    assert_rows(test_write_bytes("marked.txt", bytes, sizeof bytes - 1), ROW("\xc3\xa9", "z"));
    assert_rows(test_write_bytes("bare.txt", bytes + 2, sizeof bytes - 3), ROW("\xc3\xa9", "z"));
    assert_refused(test_write_bytes("cut.txt", bytes, sizeof bytes - 2),
                   "cut.txt:2: the text is not valid UTF-16LE");
}

TEST(a_guess_is_checked_to_the_end_of_the_file) {
    static const char utf16[] = "a\0\t\0b\0\n\0x\0\t\0y\0\n\0more\trow.\n";
    assert_refused(test_write_bytes("f.txt", utf16, sizeof utf16 - 1), "the file mixes UTF-16 with UTF-8");
    /* The character lies across the end of the first piece in one of these. */
    for (size_t start = (256 << 10) + 60; start < (256 << 10) + 66; start++) {
        buffer file = {0};
        buffer_append_text(&file, "caf\xe9\n");
        while (file.size < start)
            buffer_append_byte(&file, 'x');
        buffer_append_text(&file, "\xe2\x82\xac\n");
        assert_refused(test_write("f.txt", file.data), "f.txt:1: a byte here is not UTF-8, while line 2 is");
        buffer_free(&file);
    }
}

TEST(a_table_without_a_wanted_column_is_still_a_table) {
    rows_wanted.count = 2;
    assert_rows(test_write("f.txt", "q\tr\n1\t2\n"), "{\"q\": \"1\", \"r\": \"2\"}\n");
}

TEST(a_dataset_can_say_how_its_table_is_written) {
    const char *columns[] = {"a", "b"};
    rows_dataset = (config_dataset){
        .encoding = "cp1251", .delimiter = ":", .quotes = CONFIG_QUOTES_LITERAL, .columns = {columns, 2}};
    assert_rows(test_write("f.dat", "\"\xe4\":1\n"), ROW("\\\"\xd0\xb4\\\"", "1"));
}

static const char *write_gzip(const char *name, const char *text, size_t length, int copies) {
    gzFile file = gzopen(test_path(name), "wb1");
    for (int i = 0; i < copies; i++)
        gzfwrite(text, 1, length, file);
    ck_assert_int_eq(gzclose(file), Z_OK);
    return test_path(name);
}

TEST(gzip_is_read_and_a_truncated_one_is_refused) {
    static const char table[] = "a\tb\n caf\xc3\xa9 \t1\ny\t2\n";
    const char *path = write_gzip("f.tsv.gz", table, sizeof table - 1, 1);
    assert_rows(path, CLEAN);
    size_t size;
    const char *bytes = test_read(path, &size);
    assert_refused(test_write_bytes("cut.tsv.gz", bytes, size - 9), "the gzip data is truncated");
    bytes = test_read(DATA_FIXTURE("plain.parquet"), &size);
    ASSERT_OK(read_rows(write_gzip("f.parquet.gz", bytes, size, 1)));
    ck_assert_uint_eq(rows_last_line, 40);
}

TEST(endless_rows_and_nesting_are_refused) {
    static char filler[1 << 20];
    memset(filler, 'x', sizeof filler);
    assert_refused(write_gzip("f.txt.gz", filler, sizeof filler, 66), "a row is longer than 64 MiB");
    memset(filler, '[', sizeof filler);
    assert_refused(test_write_bytes("f.json", filler, 1000), "nested more than 64 levels");
}

/* The files are several pieces long, so that rows, characters and escapes are cut in many places. */
TEST_LOOP(seeded_rows_survive_a_round_trip, 3) {
    static const char *const letters[] = {
        "a", " ", "\"", ",", "\t", "\n", "\\", "\xc3\xa9", "\xf0\x9f\x98\x80", "{"};
    random_stream random = {.key = (uint64_t)_i};
    buffer file = {0}, expected = {0};
    buffer_append_text(&file, _i == 0 ? "" : _i == 1 ? "a,b\n" : "a\tb\n");
    while (file.size < 800000) {
        buffer cell = {0};
        buffer_append_text(&cell, "x");
        buffer_append_text(&file, _i ? "\"x" : "");
        for (uint64_t n = random_below(&random, 300); n; n--) {
            const char *letter = letters[random_below(&random, ARRAY_COUNT(letters))];
            buffer_append_text(&cell, letter);
            buffer_append_text(&file, !_i ? "" : *letter == '"' ? "\"\"" : letter);
        }
        data_value b = {.kind = DATA_TEXT, .name = "b", .text = "1", .length = 1};
        data_value a = {.kind = DATA_TEXT, .name = "a", .text = cell.data, .length = cell.size, .next = &b};
        size_t start = expected.size;
        data_append(&expected, &(data_value){.kind = DATA_OBJECT, .first = &a});
        buffer_append_byte(&expected, '\n');
        buffer_append_text(&file, _i == 0 ? expected.data + start : _i == 1 ? "\",1\n" : "\"\t1\n");
        buffer_free(&cell);
    }
    ASSERT_OK(read_rows(test_write(_i == 0 ? "f.jsonl" : _i == 1 ? "f.csv" : "f.tsv", file.data)));
    ck_assert(strcmp(buffer_text(&rows_read), buffer_text(&expected)) == 0);
    buffer_free(&file);
    buffer_free(&expected);
}

TEST(every_failed_allocation_is_reported) {
    const char *parquet = DATA_FIXTURE("labelled.parquet");
    const char *paths[] = {test_write("f.jsonl", CLEAN), test_write("f.txt", "a\tb\nx\ty\n"),
                           test_write("g.txt", CLEAN), test_write("h.txt", "x\n"), parquet};
    for (size_t i = 0; i < ARRAY_COUNT(paths); i++) {
        for (size_t n = 0;; n++) {
            fault_arm(FAULT_ALLOCATION, n);
            drover_status status = read_rows(paths[i]);
            bool failed = fault_disarm();
            ck_assert_int_eq(status, failed ? DROVER_ERROR_MEMORY : DROVER_OK);
            if (!failed)
                break;
        }
    }
}
