#include "base/text.h"
#include "orchestrator/data/csv_number.h"
#include "tests/support/data_files.h"

TestSuite(csv, .timeout = 60);

static StreamSpec table_of(const char *name, const char *text) {
    static const char *columns[] = {"a", "Größe b"};
    return (StreamSpec){.files = {test_text_file(name, text)}, .columns = {columns, 2}};
}

Test(csv, tables_as_people_save_them) {
    static const char *const tables[] = {
        "a,Größe b\n1.5,-2\n1.125,4000\n",
        "Größe b\tnote\ta\n-2\tx, y; z\t1.5\n4e3\t\t1.125",
        "\xEF\xBB\xBF\"a\",\"Größe b\"\r\n\"1.5\",\"-2\"\r\n1.125,4000\r\n,\r\n",
        "a,Größe b\r1.5,-2\r1.125,4000\r",
        "a;Größe b\n1,5;-2\n1,125;4.000,0\n",
        "a;Größe b\n1,5;-2.0\n1,125;4000\n",
        "sep=;\na;Größe b\n1.5;-2\n1.125;4000\n",
        "a,Größe b\n\"1,5\",-2\n\"1,125\",4 000\n",
        "Sizes of a, in \"mm\"\n\n  A ,\" GRÖßE  B\",\n\n 1.5 , \u22122,\n   \n+1.125,\"4,000.0\",\n",
        "note,a,Größe b\n\"two\nlines, \"\"quoted\"\"\",1.5,-2\n5\" pipe,1.125,4000\n",
        "# a|Größe b\n1.5|-2\n1.125|4000\n",
        "A,a,Größe b\n9,1.5,-2\n9,1.125,4000\n",
    };
    for (int i = 0; i < COUNT_OF(tables); i++)
        expect_stream(table_of(arena_format(test_arena(), "%d.CSV", i), tables[i]), (float[]){1.5F, -2, 1.125F, 4000},
                      4);
}

Test(csv, one_column_is_picked_by_the_streams_name) {
    expect_stream((StreamSpec){.files = {test_text_file("a.csv", "x\n1,5\n2\n")}}, (float[]){1.5F, 2}, 2);
    expect_stream((StreamSpec){.files = {test_text_file("b.csv", "x,y\nTrue,1\nFALSE,2\n")}}, (float[]){1, 0}, 2);
}

Test(csv, faults_are_located) {
    static const char *const cases[][3] = {
        {"a,Größe b\r\n\r\n1,2\r\n3,oops\r\n", "line 4 (sample 1), column \"Größe b\"", "\"oops\""},
        {"n,a,Größe b\n\"x\ny\",1,2\nz,,2\n", "line 4 (sample 1), column \"a\"", "empty"},
        {"a,Größe b\nsetosa,2\n", "\"setosa\"", "`categories = true;`, or leave it out of `columns`"},
        {"a,Größe b\nNaN,2\n", "line 2", "\"NaN\""},
        {"a,Größe b\n1,5,2\n", "line 2", "3 cells"},
        {"a,n,Größe b,m\n1,2,3\n", "line 2", "3 cells"},
        {"a,Größe b,n\n1,2,\"x\n3,4,y\n", "line 2", "quote"},
        {"a,Größe b,n\n1,2,\"x\n3,4,\"y\"\n", "line 2", "quote"},
        {"a,Größe b\n1,\"1,234\"\n", "line 2", "\"1,234\" is ambiguous"},
        {"a;Größe b\n0,5;2\n1.234;2\n", "line 3", "\"1.234\" is ambiguous"},
        {"a;Größe b\n0.5;2\n1,234;2\n", "line 3", "\"1,234\" is ambiguous"},
        {"n,a,Größe b\nx,1,2\nTotal,1,2\n", "line 3", "total"},
        {"Title\na,size\n1,2\n", "no column \"Größe b\"", "line 2 has \"a\", \"size\""},
        {"a,a,Größe b\n1,2,3\n", "line 1", "more than one column is called \"a\""},
        {"a,Größe b\n", "no samples"},
        {"\n\n", "no rows"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(stream_error(table_of("d.csv", cases[i][0])), "d.csv", cases[i][1], cases[i][2]);
    expect_refusal(stream_error((StreamSpec){.files = {test_file("wide.csv", "\xFF\xFEx\0\n\0", 6)}}), "UTF-16");
}

Test(csv, the_whole_table_tells_thousands_from_decimals) {
    static const char *const thousands[] = {"area\tx\n50,5\t1.200\n63\t45.123\n", "x|sum\n1.200|1.234.567\n",
                                            "x,area\n1.200,\"50,5\"\n2,NA\n"};
    static const char *const fractions[] = {"area\tx\n50.5\t1.250\n", "area;x\n50.5;1.250\n", "area;x\n50;1,250\n",
                                            "x\tnote\n1.250\t1,5\n1.250\tsee above\n1.250\tnone\n"};
    for (int i = 0; i < COUNT_OF(thousands); i++)
        expect_refusal(stream_error((StreamSpec){.files = {test_text_file("a.tsv", thousands[i])}}), "line 2",
                       "\"1.200\" is ambiguous");
    for (int i = 0; i < COUNT_OF(fractions); i++) {
        Samples samples;
        assert_ok(test_read_stream(TEST_JOB({.files = {test_text_file("a.tsv", fractions[i])}}), SPLIT_TRAIN, 0, NULL,
                                   &samples));
        cr_expect_eq(samples.floats[0], 1.25F, "row %d", i);
    }
}

Test(csv, a_streams_other_files_tell_too) {
    const char *doubtful = test_text_file("part-1.tsv", "x\tn\n1.250\t1\n");
    const char *commas = test_text_file("part-2.tsv", "x\tn\n0,5\t1\n");
    expect_refusal(stream_error((StreamSpec){.files = {test_path("part-*")}}), "part-1.tsv", "ambiguous");
    Samples samples;
    expect_refusal(test_read_stream(TEST_JOB({.files = {commas, doubtful}}), SPLIT_EVAL, 0, NULL, &samples),
                   "part-1.tsv", "ambiguous");
    const char *const harmless[] = {test_text_file("other-delimiter.csv", "x;n\n0,5;1\n"), test_path("absent.tsv")};
    for (int i = 0; i < COUNT_OF(harmless); i++)
        expect_stream((StreamSpec){.files = {doubtful, harmless[i]}}, (float[]){1.25F}, 1);
}

Test(csv, a_column_that_only_looks_like_thousands_is_named) {
    static const char *const cases[][2] = {
        {"x\n950\n45.123\n1.200\n", "line 4, column \"x\": \"1.200\" is read as a fraction"},
        {"x\n950.000\n45.123\n1.200\n"},
        {"x\n950\n45.123\n"},
        {"x\n950\n0.5\n1.200\n"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_stream_warning((StreamSpec){.files = {test_text_file("a.csv", cases[i][0])}}, NULL, cases[i][1]);
}

Test(csv, numbers) {
    static const struct {
        const char *cell;
        double value;
        DecimalMark mark;
        bool is_ambiguous;
    } good[] = {
        {"-12", -12},
        {".5", 0.5, MARK_POINT},
        {"1,5E-3", 1.5e-3, MARK_COMMA},
        {"0,123", 0.123, MARK_COMMA},
        {"1234.567", 1234.567, MARK_POINT},
        {"1.234e2", 123.4, MARK_POINT},
        {"-12,345", -12.345, MARK_COMMA, true},
        {"1,234,567", 1234567, MARK_POINT},
        {"1.234.567,5", 1234567.5, MARK_COMMA},
        {"1'234.5", 1234.5, MARK_POINT},
    };
    static const char *const bad[] = {"",    "-",     ".",        "0x10", "inf", "1e999", "1e",
                                      "--1", "1.2.3", "1,234,56", "1 2",  "5%",  "e5",    "1.234.5"};
    CsvNumber number;
    for (int i = 0; i < COUNT_OF(good); i++)
        cr_expect(csv_number_parse(good[i].cell, &number) && number.value == good[i].value &&
                      number.mark == good[i].mark && number.is_ambiguous == good[i].is_ambiguous,
                  "%s", good[i].cell);
    for (int i = 0; i < COUNT_OF(bad); i++) cr_expect_not(csv_number_parse(bad[i], &number), "%s", bad[i]);
}

// Rows of odd length, so that cells and CRLF pairs fall across the ends of the reader's buffers.
Test(csv, a_long_table) {
    enum { ROWS = 30000 };
    static float expected[2 * ROWS];
    Text text = {0};
    text_add(&text, "a,Größe b\r\n");
    for (int i = 0; i < 2 * ROWS; i++) {
        expected[i] = (float)i;
        text_add(&text, "%05d%s", i, i % 2 ? "\r\n" : ",");
    }
    expect_stream(table_of("d.csv", text.chars), expected, 2 * ROWS);
    text_add(&text, "1,?");
    expect_refusal(stream_error(table_of("d.csv", text.chars)), "line 30002 (sample 30000)");
    text_free(&text);
}
