"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip
import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import mmwrite
from scipy.spatial.distance import cdist

X = np.array([[0.125, 1200.5, 3], [0.25, 0, 4], [1.5, 0.75, 1500], [2.25, 3.5, 0]])
NAMES = ["Zoë", "bob", "carl", "dee"]
HEADER = "name,alpha,beta,gamma\n"
BODY = "Zoë,0.125,1200.5,3\nbob,0.25,0,4\ncarl,1.5,0.75,1500\ndee,2.25,3.5,0\n"
CLEAN = HEADER + BODY
BARE = "".join(line.partition(",")[2] + "\n" for line in BODY.splitlines())
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def assert_reads(result, rows=X):
    np.testing.assert_allclose(result["distance"], cdist(rows, rows), rtol=1e-10)


def saved(writer, *arguments, **options):
    file = io.BytesIO()
    writer(file, *arguments, **options)
    return file.getvalue()


SAME = {
    "clean": CLEAN,
    "no header": BODY,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", "   "),
    "space after comma": CLEAN.replace(",", ", "),
    "byte-order mark": "\ufeff" + BODY,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" * 40 + CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "leading separator": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "quoted": '"' + CLEAN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"',
    "space before quotes": CLEAN.replace("bob", ' "bob"'),
    "a note on two lines": CLEAN.replace("gamma", "gamma,note").replace(",4\n", ',4,"a\n1,2"\n'),
    "title": "Survey of 2024,,,\n\n" + CLEAN,
    "excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "second text column": CLEAN.replace("\n", ",k__a;p__b;c__d;o__e;f__g\n"),
    "R's row names": "alpha beta gamma\n" + BODY.replace(",", " "),
    "pandas": pd.DataFrame(X, NAMES).to_csv(),
}


@pytest.mark.parametrize("kind", SAME)
def test_named_rows(command, kind):
    command.save(SAME[kind])
    result = command.json("distances rows.csv")
    assert_reads(result)
    assert result["from"] == NAMES


FORMATS = {
    "bare": BARE.encode(),
    "bare with a mark": BARE.encode("utf-8-sig"),
    "savetxt": saved(np.savetxt, X),
    "savetxt with header": saved(np.savetxt, X, header="a b c"),
    "savetxt with commas": saved(np.savetxt, X, header="a,b,c", delimiter=","),
    "pandas index": pd.DataFrame(X, columns=list("abc")).to_csv().encode(),
    "numeric id": pd.DataFrame(X, [7, 90, 5, 11], list("abc")).to_csv(index_label="ID").encode(),
    "numeric label": pd.DataFrame(X, columns=list("abc"))
    .assign(label=[0, 1, 1, 2])
    .to_csv()
    .encode(),
    "npy": saved(np.save, np.asfortranarray(X, ">f8")),
    "npz": saved(np.savez, P=X, y=np.arange(4), notes=np.array([{}])),
    "mtx": saved(mmwrite, sparse.coo_array(X)),
    "mtx from Windows": b"\xef\xbb\xbf"
    + saved(mmwrite, sparse.coo_array(X)).replace(b"\n", b"\r\n").strip(),
    "dense mtx": saved(mmwrite, X),
    **{
        form: saved(sparse.save_npz, sparse.csr_matrix(X).asformat(form))
        for form in ("csr", "csc", "coo", "bsr", "dia")
    },
}


@pytest.mark.parametrize("kind", FORMATS)
def test_formats_from_a_file_a_pipe_and_gzip(command, kind):
    command.save(FORMATS[kind], "ROWS.DAT")
    command.save(gzip.compress(FORMATS[kind]), "rows.GZ")
    assert_reads(command.json("distances ROWS.DAT"))
    assert_reads(command.json("distances rows.GZ"))
    assert_reads(command.json("distances", stdin=FORMATS[kind]))


def test_csr_parts_and_a_bad_index(command):
    matrix = sparse.csr_array(X)
    parts = {"data": matrix.data, "indptr": matrix.indptr, "shape": matrix.shape}
    np.savez("good.npz", indices=matrix.indices, **parts)
    np.savez("bad.npz", indices=matrix.indices + 1, **parts)
    assert_reads(command.json("distances good.npz"))
    assert "not a valid sparse matrix" in command.refusal("distances bad.npz")


BANNER = "%%MatrixMarket matrix coordinate "
REFUSED = {
    "": "no rows",
    HEADER: "no rows below the header on line 1",
    f"Exported by,me\n\n{CLEAN}": "If the table starts there, pass --skip 2",
    HEADER + ",kg,m,s\n" + BODY: "line 2, column 2 (alpha): 'kg' is not a number",
    CLEAN.replace("0.25", ""): "line 3, column 2 (alpha) is empty",
    CLEAN.replace(",0,4", ",0"): "line 3, column 4 (gamma) is empty",
    CLEAN.replace("0.25", "0,25"): "line 3 has 5 cells",
    CLEAN.replace("0.25", "n/a"): "line 3, column 2 (alpha): 'n/a' is not a number",
    CLEAN.replace("0.25", "NaN"): "line 3, column 2 (alpha) of rows.csv is nan",
    CLEAN.replace("1200.5", '"1,200.5"'): "line 2: the comma in '1,200.5' may separate thousands",
    EUROPEAN.replace("1500", "1.500"): "line 4, column 4 (gamma): '1.500' is not a number",
    CLEAN.replace("bob", '"bob'): "line 3 cannot be split",
    CLEAN + "Total,4.125,1204.75,1507\n": "line 6 looks like a row of totals",
    "a,b\n5%,1\n7%,2\n": "line 2, column 1 (a): '5%' is not a number",
    "a,b\nNA,1\nNA,2\n": "line 2, column 1 (a): 'NA' is not a number",
    "a;b\n12;1.200\n5;2\n": "line 2: the point in '1.200' may separate thousands",
    CLEAN + "Source: a survey\n": "line 6 holds only 'Source: a survey'",
    "a,b\n1,2\n1" + " " * 50_000 + "words,3\n": "line 3, column 1 (a)",
    "x,y\nred,green\n": "no column of numbers",
    CLEAN.encode("latin-1"): "it is not UTF-8 text",
    b"a,b\r" + b"1,2\r" * 40_000 + b"\xe9,3\r": "it is not UTF-8 text",
    CLEAN.encode("utf-16"): "is not UTF-8",
    "# readings\n1 2\n3 4\n": "line 1 may be a comment",
    # A first row that may be data is never taken for a header, nor the other way round.
    BARE.replace("0.125", "O.125"): "line 1, column 1: 'O.125' is not a number",
    "NA,NA,NA\n" + BARE: "line 1, column 1: 'NA' is not a number",
    "0,1,2\n" + BARE: "Pass --header or --no-header",
    "400,410,420\n" + BARE: "Pass --header or --no-header",
    "sample,0.5,1.5,2.5\n" + BODY: "Pass --header or --no-header",
    saved(np.savez, A=X, B=X): "Choose one of A, B with --key",
    saved(np.save, X + 1j): "real numbers",
    saved(np.save, X[None]): "its shape is (1, 4, 3)",
    saved(np.save, X)[:-9]: "rows.csv: ",
    saved(np.savez, X)[:-9]: "damaged or cut short",
    f"{BANNER}real general\n2 2 1\n1 1 1,5\n": "line 3: '1 1 1,5' is not an entry",
    f"{BANNER}integer general\n2 2 1\n1 1 1.5\n": "line 3: '1 1 1.5' is not an entry",
    f"{BANNER}real general\n2 2 1\n1 1 1\0\n": "line 3",
    f"{BANNER}real general\n2 2 2\n1 1 1 ": "rows.csv: ",
    f"{BANNER}real general\n2 2 1\n3 1 1\n": "rows.csv: ",
    f"{BANNER}real general\n0 2 0\n": "0 by 2",
    FORMATS["mtx"][:-20]: "rows.csv: ",
}


@pytest.mark.parametrize("content", REFUSED, ids=range(len(REFUSED)))
def test_refusals(command, content):
    command.save(content)
    assert REFUSED[content] in command.refusal("distances rows.csv")


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("0,1,2\n" + BARE, "--header", X),
        ("0,1,2\n" + BARE, "--no-header", np.vstack([[0, 1, 2], X])),
        ("Exported by,me\n\n" + CLEAN, "--skip 2", X),
        ("1,200;2\n3;4\n", "--decimal comma --separator ;", [[1.2, 2], [3, 4]]),
        ("1.200;2\n3;4\n", "--decimal point", [[1.2, 2], [3, 4]]),
        ("1.200;2.000\n3.000;4.000\n", "", [[1.2, 2], [3, 4]]),
        (CLEAN, "--columns GAMMA,2", X[:, [2, 0]]),
        (CLEAN, "--columns 3-", X[:, 1:]),
        (CLEAN, "--names alpha", X[:, 1:]),
        (CLEAN.replace("bob", "42"), "--names 1", X),
        (FORMATS["csr"], "--columns 1-2", X[:, :2]),
        (saved(np.savez, A=X, B=2 * X), "--key B", 2 * X),
        ("x\n1\n2.5\n", "", [[1], [2.5]]),
        ("1,2,3\n4,5,6\n", "", [[1, 2, 3], [4, 5, 6]]),
        ("0,1\n1,0\n0.5,0.5\n", "", [[0, 1], [1, 0], [0.5, 0.5]]),
        ("1.5,2\n", "", [[1.5, 2]]),
    ],
)
def test_options_and_small_files(command, content, options, expected):
    command.save(content)
    assert_reads(command.json(f"distances rows.csv {options}"), expected)


@pytest.mark.parametrize("choice", ["delta", "0", "5", "3-2", "2,2", ""])
def test_bad_choices_of_columns(command, choice):
    command.save(CLEAN)
    assert "--columns" in command.refusal("distances rows.csv --columns", choice)


def test_every_choice_is_reported(command):
    command.save("Survey\n" + CLEAN.replace("\n", ",note\n"))
    command("distances rows.csv")
    assert command.err == (
        "rows.csv: 4 rows of 3 columns (alpha, beta, gamma); skipped the title on line 1; "
        "header on line 2; names from column 1 (name); left out column 5 (note)\n"
    )


def test_a_long_file_keeps_its_digits_and_its_line_numbers(command, rng):
    rows = rng.random((18_000, 3))
    text = pd.DataFrame(rows, columns=list("abc")).to_csv(index=False)
    command.save(text)
    np.save("rows.npy", rows)
    assert command.json("ball rows.csv")["center"] == command.json("ball rows.npy")["center"]
    command.save(text + "\n1,x,3\n")
    assert "line 18003, column 2 (b)" in command.refusal("ball rows.csv")


@pytest.mark.parametrize("separator", ",; ")
@pytest.mark.parametrize("n_rows", [1, 2])
def test_lines_longer_than_a_batch(command, rng, separator, n_rows):
    rows = rng.random((n_rows, 8000))
    frame = pd.DataFrame(rows).add_prefix("a_rather_long_title_")
    command.save("\n" * 200_000 + frame.to_csv(sep=separator, index=False))
    assert_reads(command.json("distances rows.csv"), rows)


def test_what_first_appears_late_in_a_file(command):
    wide = "1234567890123456;2\n"
    command.save(wide * 9000 + "0,5;2\n")
    assert command.json("ball rows.csv --rows")["distance"][-1] > 6e14
    assert "decimal commas" in command.err
    command.save("1;2\n" * 30_000 + "0,5;2\n")
    assert "line 30001, column 1: '0,5' is not a number" in command.refusal("ball rows.csv")
    command.save("1,2\n" * 30_000 + ",2\n")
    assert "line 30001, column 1 is empty" in command.refusal("ball rows.csv")
    for header in ("", "who,a,b\n", "name,a,b\n"):
        command.save(header + ",1,2\n" * 20_000 + "bob,3,4\n")
        assert command.json("ball rows.csv --rows")["name"][-2:] == ["", "bob"]
    command.save("1,,2\n" * 20_000 + "3,4,5\n")
    assert "line 1, column 2 is empty" in command.refusal("ball rows.csv")


def test_a_batch_does_not_end_inside_quotes(command):
    names = [f'a "{i}",\nb' for i in range(12_000)]
    pd.DataFrame({"x": range(12_000), "name": names}).to_csv("rows.csv", index=False)
    command("ball rows.csv --rows -o out.csv")
    assert pd.read_csv("out.csv")["name"].tolist() == names


def test_an_inch_mark_opens_no_quotes(command):
    command.save('name,x\n5" nail,1\n' + "bolt,3\n" * 30_000 + '"two\nlines",5\n')
    command("ball rows.csv --rows -o out.csv")
    assert pd.read_csv("out.csv")["name"].tolist() == ['5" nail', *["bolt"] * 30_000, "two\nlines"]


def test_a_second_file_is_matched_by_title(command):
    command.save(CLEAN)
    pd.DataFrame(X[:, ::-1], columns=["Gamma", "Beta", "Alpha"]).to_csv("other.csv")
    assert_reads(command.json("distances rows.csv other.csv"))
    command.save(CLEAN.replace("beta", "delta"), "other.csv")
    assert "other.csv has the columns" in command.refusal("distances rows.csv other.csv")


class Trap:
    def __reduce__(self):
        return Path("unpickled").touch, ()


@pytest.mark.parametrize("options", ["", "--key P"])
def test_no_pickle_is_loaded(command, options):
    trap = np.array([[Trap()]])
    for content in (pickle.dumps(Trap()), saved(np.save, trap), saved(np.savez, P=trap)):
        command.save(content)
        command.refusal(f"ball rows.csv {options}")
        command.refusal(f"ball {options}", stdin=content)
    assert not Path("unpickled").exists()


def test_a_spreadsheet_is_named_as_one(command):
    with zipfile.ZipFile("book.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
    assert "Save the table as CSV" in command.refusal("ball book.xlsx")
