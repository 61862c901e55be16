import json
import re
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto

from support.cli import fixtensor
from support.damage import mutated_bytes
from support.small_models import declared, echo, saved

HEADER = ["länge", "x2", "price €"]
ROWS = [["0.1", "-1234.5", "7"], ["2.5e-3", "0.125", "1200"], ["-0.30000000000000000001", "3", "0"]]


def mantissas(rows):
    cells = [cell for row in rows for cell in row]
    return [str(-(2**128) if cell == "nan" else round(Fraction(cell) * 2**64)) for cell in cells]


def run(folder, content, *options, shape=("N", 3), inputs=None, status=0):
    """Runs a model that echoes its inputs in FP64x64."""
    (folder / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    model = saved(echo(*inputs or [declared("x", shape)]), folder)
    arguments = (model, folder / "t.csv", "--dtype", "FP64x64", "--json", *options)
    return fixtensor("run", *arguments, status=status)


def read(*arguments, **options):
    """The outputs, or the error's text."""
    result = run(*arguments, **options)
    return result.stderr if result.exit_code else json.loads(result.stdout)["outputs"]


@settings(max_examples=200)
@given(
    separator=st.sampled_from([",", ";", "\t", ", ", "|"]),
    has_commas=st.booleans(),
    is_quoted=st.booleans(),
    has_header=st.booleans(),
    index=st.sampled_from([None, "", "Unnamed: 0"]),
    title=st.sampled_from([None, "Measurements, March; batch 2", "2024-03-01", "sep=;"]),
    blank=st.sampled_from([None, "", "cells"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]),
)
def test_every_way_to_save_a_table_gives_its_exact_values(
    tmp_path_factory,
    separator,
    has_commas,
    is_quoted,
    has_header,
    index,
    title,
    blank,
    newline,
    encoding,
):
    rows = [[cell.replace(".", ",") if has_commas else cell for cell in row] for row in ROWS]
    if index is not None:
        rows = [[str(number), *row] for number, row in enumerate(rows)]
    if has_header:
        rows.insert(0, HEADER if index is None else [index, *HEADER])
    if is_quoted or (has_commas and "," in separator):
        rows = [[f'"{cell}"' for cell in row] for row in rows]
    lines = [separator.join(row) for row in rows]
    if blank is not None:
        lines[1:1] = [separator * 2 if blank else ""] * 2
    text = newline.join([*filter(None, [title]), *lines, ""])
    options = ["--empty-rows", "skip"] if blank else []
    if index is not None and not has_header:
        options += ["--columns", "2-4"]
    output = read(tmp_path_factory.mktemp("table"), text.encode(encoding), *options)["x_out"]
    assert (output["shape"], output["raw"]) == ([3, 3], mantissas(ROWS))


@pytest.mark.parametrize(
    ("text", "options", "values"),
    [
        ("# a b c\n1.5e+00 2.0e+00   -3\n", [], "1.5 2 -3"),
        ('"1,234.5",+.5,\N{MINUS SIGN}2\n', [], "1234.5 0.5 -2"),
        ("1.234,5;1.200;1 000,25\n", [], "1234.5 1200 1000.25"),
        ("1.234\t2\t3\n", [], "1.234 2 3"),
        ("1.234;2;3\n", ["--decimal", "point"], "1.234 2 3"),
        ("1.234;2;3\n", ["--decimal", "comma"], "1234 2 3"),
        ("1,234;2;3\n", ["--decimal", "comma"], "1.234 2 3"),
        ("TRUE,false,1,\n", [], "1 0 1"),
        (",0,1,2\n0,4,5,6\n", [], "4 5 6"),
        (",a,b,c\nfirst,4,5,6\nsecond,7,8,9\n", [], "4 5 6 7 8 9"),
        (",,4,5,6\n,,7,8,9\n", [], "4 5 6 7 8 9"),
        ("0,1,2\n4.5,5.0,6.0\n", ["--no-header"], "0 1 2 4.5 5 6"),
        ("0,1,2\n4,5,6\n", ["--header"], "4 5 6"),
        ("id,2020,2021\n4,5,6\n", ["--header"], "4 5 6"),
        ("NA,EU,JP\nNA,NA,NA\n4,5,6\n", [], "nan nan nan 4 5 6"),
        ("NA,,\n4,5,6\n", [], "nan nan nan 4 5 6"),
        (",2,3\n4,5,6\n", [], "nan 2 3 4 5 6"),
        ("1,2,3,\n4,5,6,\n", [], "1 2 3 4 5 6"),
        ("Title,,\n4,5,6\n", [], "4 5 6"),
        (",a,b,c\n0,1,2,3\n,,,\n1,4,5,6\n", [], "1 2 3 4 5 6"),
        ("a,b,c\n1,2,3\nx,y,z\n4,5,6\nTotal,7,9\n", ["--skip-rows", "2-3, 5"], "4 5 6"),
        ("Report, 2024\n1,5;2,5;3\n", [], "1.5 2.5 3"),
        ("A title of many words\n1 2 3\n", [], "1 2 3"),
        ("0,1,2\n", [], "0 1 2"),
        ("4\n5\n6\n", [], "4 5 6"),
    ],
)
def test_odd_tables(tmp_path, text, options, values):
    assert read(tmp_path, text, *options)["x_out"]["raw"] == mantissas([values.split()])


@pytest.mark.parametrize(
    ("width", "text", "values", "warning"),
    [
        (3, "Title\n\n,a,b,c\n0,1,2,3\n\n1,4,5,6\n", "1 2 3 4 5 6", None),
        (3, "1,,3\n,5,\n", "1 nan 3 nan 5 nan", "row 1 has an empty cell"),
        (3, "a,b,c\n1,2,\n4,5,\n", "1 2 nan 4 5 nan", "row 2 has an empty cell"),
        (3, ",2,3\n,5,6\n", "nan 2 3 nan 5 6", "row 1 has an empty cell"),
        (1, 'a\n5.5\n""\n6.5\n', "5.5 nan 6.5", "row 3 has an empty cell"),
    ],
)
def test_empty_cells_get_one_warning_with_the_first_row(tmp_path, width, text, values, warning):
    result = run(tmp_path, text, shape=["N", width])
    assert json.loads(result.stdout)["outputs"]["x_out"]["raw"] == mantissas([values.split()])
    assert re.fullmatch(f"Warning: .*t.csv: {warning}.*\n" if warning else "", result.stderr)


# The table [[1.5, NaN], [3, 4]], laid out as each of these calls lays it out.
WRITTEN = {
    "savetxt(header, footer)": "# a b\n1.5e+00 nan\n3.0e+00 4.0e+00\n# the end\n# 5 6\n",
    "savetxt(delimiter, footer)": '# "a,b\n# \n1.5,nan\n3,4\n# 5,6\n',
    "savetxt, appended": "# a b\n   1.500      nan\n# a b\n   3.000    4.000\n",
    "to_csv, years": ",2019,2020\n0,1.5,\n1,3.0,4.0\n",
    "to_csv, wavelengths, shuffled": ",0.5,0.75\n7,1.5,\n2,3.0,4.0\n",
    "to_csv, years by dates": ",2019,2020\n2024-01-01,1.5,\n2024-01-02,3.0,4.0\n",
    "to_csv, read and written again": "Unnamed: 0,2019,2020\n0,1.5,\n1,3.0,4.0\n",
    "to_csv(na_rep)": ",a,b\n0,1.5,<NA>\n1,3.0,4.0\n",
    "write.csv": '"","a","b"\n"1",1.5,NA\n"2",3,4\n',
    "write.csv, years": '"","2019","2020"\n"1",1.5,NA\n"2",3,4\n',
    "write.csv(row.names), years": '"2019","2020"\n1.5,NA\n3,4\n',
    "write.csv2": '"";"a";"b"\n"1";1,5;NA\n"2";3;4\n',
    "write.table": '"a" "b"\n"1" 1.5 NA\n"2" 3 4\n',
    "write.table(row.names, col.names)": "1.5 NA\n3 4\n",
    "a spreadsheet": "Sales,\r\n,\r\na,b\r\n1.5,#N/A\r\n3,4\r\n",
    "a database": "a|b\n1.5|NULL\n3|4\n",
}


@pytest.mark.parametrize("writer", WRITTEN)
def test_what_common_tools_write_needs_no_option(tmp_path, writer):
    output = read(tmp_path, WRITTEN[writer], shape=["N", 2])["x_out"]
    assert output["raw"] == mantissas([["1.5", "nan", "3", "4"]])


@pytest.mark.parametrize(
    ("width", "text", "remedies"),
    [
        (2, "a,b\n1,2\n,\n", {"--empty-rows keep": "1 2 nan nan", "--empty-rows skip": "1 2"}),
        (2, ",\n1,2\n", {"--empty-rows keep": "nan nan 1 2", "--empty-rows skip": "1 2"}),
        (1, "a\n5\n\n6\n", {"--empty-rows keep": "5 nan 6", "--empty-rows skip": "5 6"}),
        (1, "a\n5\n\n", {"--empty-rows keep": "5 nan", "--empty-rows skip": "5"}),
        (3, "0,1,2\n4.5,5.0,6.0\n", {"--header": "4.5 5 6", "--no-header": "0 1 2 4.5 5 6"}),
        (2, "2019,2020\n4,5\n", {"--header": "4 5", "--no-header": "2019 2020 4 5"}),
        (3, ",5,6\n0,7,8\n1,9,9\n", {"--no-header": "nan 5 6 0 7 8 1 9 9"}),
        (2, "a,b\ngone,gone\n4,5\n", {"--skip-rows 2": "4 5"}),
        (2, "a,b\n4,5\nend\n", {"--skip-rows 3": "4 5"}),
        (4, "x,7,,\n1,2,3,4\n", {"--skip-rows 1": "1 2 3 4"}),
        (2, "0,1.5,2\n1,4,5\n", {"--columns 2-3": "1.5 2 4 5"}),
        (2, "a\tb\n1\t4\t5\n2\t6\t7\n", {"--columns 2-3": "4 5 6 7"}),
        (2, "a,b,notes\n1,2,\n", {"--columns a,b": "1 2"}),
        (2, ",a\n3,4\n5,6\n", {"--columns 1-2": "3 4 5 6"}),
        (3, ",4,5,\n", {"--columns 1-3": "nan 4 5", "--columns 2-4": "4 5 nan"}),
        (2, "0,4,\n1,5,\n", {"--columns 2-3": "4 nan 5 nan", "--columns 1-2": "0 4 1 5"}),
        (1, "2019\n4.5\n", {"--header": "4.5", "--no-header": "2019 4.5"}),
        ("M", "4,5,\n", {"--columns 1-2": "4 5", "--columns 1-3": "4 5 nan"}),
        ("M", ",a\n0.5,4\n", {"--columns 1-2": "0.5 4", "--columns a": "4"}),
    ],
)
def test_what_may_be_data_is_refused_until_an_option_settles_it(tmp_path, width, text, remedies):
    error = read(tmp_path, text, shape=["N", width], status=2)
    for options, values in remedies.items():
        assert options.split()[0] in error
        output = read(tmp_path, text, *options.split(), shape=["N", width])["x_out"]
        assert output["raw"] == mantissas([values.split()])


@pytest.mark.parametrize(
    ("text", "option", "values"),
    [
        ("cat,,,\ndog,4,5,6\n", "--no-header", "nan nan nan 4 5 6"),
        ("cat,7,,\ndog,4,5,6\n", "--no-header", "7 nan nan 4 5 6"),
        ("land,2019,2020,2021\nPeru,4,5,6\n", "--header", "4 5 6"),
    ],
)
def test_a_word_beside_the_chosen_columns_settles_nothing(tmp_path, text, option, values):
    assert option in read(tmp_path, text, "--columns", "2-4", status=2)
    output = read(tmp_path, text, "--columns", "2-4", option)["x_out"]
    assert output["raw"] == mantissas([values.split()])


@pytest.mark.parametrize("rows", ["0", "3-2", "first", "1,"])
def test_a_wrong_list_of_rows(tmp_path, rows):
    assert "no list of rows" in read(tmp_path, "1,2,3\n", "--skip-rows", rows, status=2)


LABELLED = 'Iris\nid;a;"b, cm";2020;label\n7;1,5;2;3;yes\n8;4;5;6;no\n'


@pytest.mark.parametrize(
    ("text", "columns", "values"),
    [
        (LABELLED, '2020, "b, cm",a', "3 2 1.5 6 5 4"),
        (LABELLED.replace("2020", "c"), "2-4", "1.5 2 3 4 5 6"),
        (LABELLED, "a,1,a", "1.5 7 1.5 4 8 4"),
        ("cat,1,2,3\ndog,4,5,6\n", "4,2-3", "3 1 2 6 4 5"),
    ],
)
def test_columns_are_chosen_by_name_or_number(tmp_path, text, columns, values):
    result = run(tmp_path, text, "--columns", columns)
    assert json.loads(result.stdout)["outputs"]["x_out"]["raw"] == mantissas([values.split()])
    assert not result.stderr


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (LABELLED, "a,id,size", r"no column 'size' among \['id', 'a'"),
        (LABELLED, "0-2", "no column '0-2'"),
        (LABELLED, "4-6", "no column '4-6'"),
        (LABELLED, "a,id", r"but got \[2, 2\]"),
        (LABELLED, "a,id,label", "row 3, column 5: 'yes'"),
        ("a,a,b,c\n1,2,3,4\n", "a,b,c", "two columns named 'a'"),
        ("1,2,3\n", "a,b,c", "no header names"),
        ("a,b,c\n7,1,2,3\n", "a,b,c", "3 names for 4 columns"),
        ("1,2,3\n", "1,2,2020", "no column '2020' .* --header"),
    ],
)
def test_a_wrong_choice_of_columns(tmp_path, text, columns, message):
    assert re.search(message, read(tmp_path, text, "--columns", columns, status=2))


CITIES = [declared("age", ["N", 1]), declared("city", ["N"], TensorProto.STRING)]


def test_several_inputs_take_the_chosen_columns_in_turn(tmp_path):
    inputs, text = [declared("x", ["N", 2]), CITIES[1]], "town,a,b\nOslo,1,2\n"
    outputs = read(tmp_path, text, "--columns", "b,a,town", inputs=inputs)
    assert (outputs["x_out"]["raw"], outputs["city_out"]["raw"]) == (mantissas(["21"]), ["Oslo"])
    assert "take 3 columns" in read(tmp_path, text, "--columns", "a,b", inputs=inputs, status=2)


def test_a_quote_may_span_lines_but_swallows_no_rows(tmp_path):
    outputs = read(tmp_path, 'age,city\n1,"New\nYork"\n2,Oslo\n', inputs=CITIES)
    assert outputs["city_out"]["raw"] == ["New\nYork", "Oslo"]
    for rest in ("3,Rome\n", '3,"Rome"\n'):
        text = f'age,city\n1,"Paris\n2,Oslo\n{rest}'
        assert re.search("row 2: .*quote", read(tmp_path, text, inputs=CITIES, status=2))


@pytest.mark.parametrize(
    ("row", "city"),
    [
        ('1," Rio de Janeiro "', " Rio de Janeiro "),
        ("1, Rio ", " Rio "),
        ('1 ,  " Rio" ', " Rio"),
        ('1,"a, ""b"" "', 'a, "b" '),
        ('1,"a\n# b\n\n c"', "a\n# b\n\n c"),
        ("1, ", " "),
        ("1,NA", "NA"),
    ],
)
def test_a_text_cell_keeps_all_that_is_written(tmp_path, row, city):
    outputs = read(tmp_path, f"age, city\n{row}\n", inputs=CITIES)
    assert (outputs["age_out"]["raw"], outputs["city_out"]["raw"]) == (mantissas(["1"]), [city])


def test_a_sample_may_start_as_a_comment_does(tmp_path):
    text = "# Cities\ncity,age\n# 1 Town,1\nOslo,2\n# end\n"
    assert read(tmp_path, text, inputs=CITIES)["city_out"]["raw"] == ["# 1 Town", "Oslo"]


def test_a_row_of_texts_is_no_header_by_guess(tmp_path):
    inputs, text = CITIES[1:], "New York\nSan Jose\n"
    assert "--no-header" in read(tmp_path, text, "--columns", 1, inputs=inputs, status=2)
    for option, cities in {
        "--header": ["San Jose"],
        "--no-header": ["New York", "San Jose"],
    }.items():
        assert (
            read(tmp_path, text, "--columns", 1, option, inputs=inputs)["city_out"]["raw"] == cities
        )


@pytest.mark.parametrize(("encoding", "city"), [("cp1251", "Москва"), ("utf-16-be", "Köln")])
def test_the_user_overrules_the_detected_encoding(tmp_path, encoding, city):
    content = f"age,city\n1,{city}\n".encode(encoding)
    outputs = read(tmp_path, content, "--encoding", encoding, inputs=CITIES)
    assert outputs["city_out"]["raw"] == [city]
    for wrong, message in {"ascii": "not ascii text", "hex": "no text encoding"}.items():
        assert message in read(tmp_path, content, "--encoding", wrong, inputs=CITIES, status=2)


def test_infinity_and_nan(tmp_path):
    raw = read(tmp_path, "NaN,inf,-Infinity\n")["x_out"]["raw"]
    assert raw == [str(-(2**128)), str(2**128 - 1), str(1 - 2**128)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n1,2,3\n\n4,x,6\n", "row 4, column 2: 'x' is not a number"),
        ("1,2,3\n4,5\n7,8,9\n", "row 2, of 2 cells, does not fit"),
        ("1,2\n4,5,6\n7,8,9\n", "row 1, of 2 cells, does not fit"),
        ("1,2,3\n4,5,6,7\n7,8,9\n", "row 2, of 4 cells, .* columns 1 to 3"),
        ("hour,a,b,label\n0,1,2,1\n1,5,6,0\n", r"got \[2, 4\]; give --columns to choose 3"),
        ("a,b,c,label\n1,2,3,yes\n", "row 2, column 4: 'yes' is not a number; give --columns"),
        ("#DIV/0!,#N/A,#REF!\n4,5,6\n", "row 1, column 1: '#DIV/0!'"),
        ('1,2,3\n4,"5,6\n7,8,9\n', "row 2: .* is a quote left open"),
        ("1.5x,2,3\n4,5,6\n", "row 1, column 1: '1.5x'"),
        ("x,y,3\n4,5,6\n", "row 1, column 1: 'x'.* give --header"),
        ("1,2,3\n1/2,1_0,6\n", "row 2, column 1: '1/2'"),
        ("a,b,c\n5%,6%,7%\n", "row 2, column 1: '5%"),
        ("1,2,3\nTotal,5,6\n", "row 2, column 1: 'Total'"),
        ("1;2;3\n1,234;5;6\n", "row 2, column 1: '1,234' may .* --decimal"),
        ("1;2.500;3\n", "row 1, column 2: '2.500' may .* --decimal"),
        ("1,5;2;3\n4;5.5;6\n", "row 2, column 2: '5.5' .* comma, as in row 1, column 1"),
        ("0,1,2\n4,5,6\n", "row 1.* --header or --no-header"),
        ("1,2\n3,4\n", r"expects shape \['N', 3\] .* but got \[2, 2\]"),
        ("a,b,c\n", "row 1, column 1: 'a' is not a number"),
        ("", "no rows of numbers"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\r", "not .*text; .*--encoding"),
    ],
)
def test_a_faulty_table_names_its_row_and_column(tmp_path, text, message):
    assert re.search(f"t.csv: .*{message}", read(tmp_path, text, status=2))


@pytest.mark.parametrize(
    ("shape", "text", "expected"),
    [
        (["N", 1, 2, 2], "1,2,3,4\n5,6,7,8\n", [2, 1, 2, 2]),
        ([1, 1, 2, 2], "1,2,3,4\n5,6,7,8\n", [2, 1, 2, 2]),
        (["N", 1, 2, 3], "1,2,3\n4,5,6\n", [1, 1, 2, 3]),
        (["N", "T", 2], "1,2,3,4\n", [1, 2, 2]),
        ([2, 2], "1,2,3,4\n", [2, 2]),
        (["N"], "x\n1\n2\n", [2]),
        (["N"], "1,2,3\n", [3]),
        ([2], "1,2\n3,4\n5,6\n", [3, 2]),
        ([], "5\n", []),
        (None, "1,2\n", [1, 2]),
    ],
)
def test_rows_take_the_shape_of_the_input(tmp_path, shape, text, expected):
    output = read(tmp_path, text, shape=shape)["x_out"]
    assert (output["shape"], output["raw"]) == (expected, mantissas([re.findall(r"\d", text)]))


def test_one_column_of_decimal_commas_needs_the_option(tmp_path):
    assert "--decimal comma" in read(tmp_path, "1,5\n2,25\n", shape=["N", 1], status=2)
    output = read(tmp_path, "1,5\n2,25\n", "--decimal", "comma", shape=["N", 1])["x_out"]
    assert output["raw"] == mantissas([["1.5", "2.25"]])


def test_columns_go_to_inputs_by_name(tmp_path):
    text = "People\ncity;notes;age\nKöln;-;31,5\n007;n/a;40\n".encode("cp1252")
    outputs = read(tmp_path, text, inputs=CITIES)
    assert outputs["age_out"]["raw"] == mantissas([["31.5", "40"]])
    assert outputs["city_out"]["raw"] == ["Köln", "007"]
    assert "no header names" in read(tmp_path, "1,2\n", inputs=CITIES, status=2)


def test_a_long_table_is_read_in_batches(tmp_path):
    rows = [[f"{i}.5", str(i + 3), "-1"] for i in range(250)]
    text = "".join(f"{','.join(row)}\n" for row in rows)
    assert read(tmp_path, text, "--batch-size", 60)["x_out"]["raw"] == mantissas(rows)
    assert "row 251, column 3" in read(tmp_path, f"{text}1,2,x\n", status=2)


@settings(max_examples=200)
@given(mutated_bytes(b'Title\n,a,b,c\n0,1.5,"-2",3e1\n1,4,5.25,6\n'))
def test_a_mutated_table_gives_a_result_or_our_error(tmp_path_factory, content):
    result = read(tmp_path_factory.mktemp("table"), content, status=None)
    assert "Error: " in result or result["x_out"]["shape"][1] == 3
