"""A row of a table is read, or refused by its line."""

import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vnnkit
from vnnkit.tables import read_numbers
from vnnkit.training.data import load_data


@pytest.fixture
def table(tmp_path):
    def save(text):
        (path := tmp_path / "t.csv").write_bytes(text.encode())
        return path

    return save


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a,b,c\n20,NA,NA\n1,2,3\n", 2, "missing"),
        ("20,NA,NA\n1,2,3\n", 1, "missing"),
        ("NA,NA,NA\n1,2,3\n", 1, "missing"),
        ("a,b,c\nlow,high,high\n1,2,3\n", 2, "not a number"),
        ("20,low,high\n1,2,3\n", 1, "not a number"),
        ("20,,\n1,2,3\n4,5,6\n", 1, "1 filled cell"),
        ("a,b,c\n########,0,10\n1,2,3\n", 2, "missing"),
        ("1;2;3\n########;########;########\n1;2;3\n", 2, "missing"),
        ("1 2 3\n######## 0 10\n1 2 3\n", 2, "missing"),
        ("label\n1\n########\n2\n", 3, "missing"),
        ("1,2,3\n#N/A,0,10\n", 2, "missing"),
        ("1;2;3\n4;1,200;6\n", 2, "ambiguous"),
        ("1\t2\t3\n4\t1,200\t6\n", 2, "ambiguous"),
        ("1;2;3\n4;1.200;6\n", 2, "ambiguous"),
        ('1,2,3\n4,"1,200",6\n', 2, "ambiguous"),
        ("x,kind\n1,cat\n2,NA\n3,dog\n", 3, "missing"),
        ("x,kind\n1,?\n2,cat\n3,dog\n", 2, "missing"),
        ("NA,cat\n2,cat\n3,dog\n", 1, "missing"),
        ("a,b,label\n1,2,\n3,4,\n", 2, "header has more"),
        ('label\n1\n""\n2\n', 3, "empty"),
        ("1,2\n3,4\nTotal,6\n", 3, "not a number"),
    ],
)
def test_a_doubtful_row_is_refused_by_its_line(table, text, line, cause):
    with pytest.raises(vnnkit.VnnkitError, match=cause) as refusal:
        read_numbers(table(text), allow_words=True)
    assert refusal.value.findings[0].line == line


@pytest.mark.parametrize(
    "text",
    [
        "1.2,0.5\n3,4\n",
        "1,200;0,5\n3;4\n",
        "1.200;0.5\n3;4\n",
        "Run of 3 May\nby,the,lab\n\na,b\n1.2,.5\n3,4\n",
        '########\n# a "remark, "\n# 1,2\n1.2,0.5\n#,"\n3,4\n#,"\n',
        ",a,b\n7,1.2,0.5\n2,3,4\n",
        '"","a","b"\n"one",1.2,0.5\n"two",3,4\n',
        "0,label\n1.2,0.5\n3,4\n",
    ],
)
def test_what_is_not_data_is_passed_over(table, text):
    assert read_numbers(table(text)).values.tolist() == [[1.2, 0.5], [3, 4]]


@given(
    st.integers(0, 2**32),
    st.sampled_from([",", ";", "\t", " ", "|", ", "]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(["", "\ufeff", "Measurements\n\n", "# a remark\n"]),
    st.booleans(),
)
def test_each_row_keeps_its_numbers_and_its_line(tmp_path_factory, seed, separator, end, start, has_header):
    random = np.random.default_rng(seed)
    values = random.normal(size=random.integers(2, 6, 2))
    rows = [separator.join(map(repr, row)) for row in values.tolist()]
    header = [separator.join(f"c{at}" for at in range(values.shape[1]))] if has_header else []
    text = start + end.join(header + rows)
    (path := tmp_path_factory.getbasetemp() / "random.csv").write_bytes(text.encode())
    read = read_numbers(path)
    assert np.array_equal(read.values, values)
    assert [text.removeprefix("\ufeff").splitlines()[line - 1] for line in read.lines] == rows


def test_two_spellings_of_a_word_are_one_class(table):
    words = [unicodedata.normalize(form, "Café") for form in ("NFC", "NFD")] + ["CAFÉ", "tea"]
    data = load_data(table("".join(f"{at + 5},{word}\n" for at, word in enumerate(words))))
    assert (data.classes, data.targets.ravel().tolist()) == (["café", "tea"], [0, 0, 0, 1])


@pytest.mark.parametrize("header", ["label,p0,p1,p2", "Class,p0,p1,p2", "# target,p0,p1,p2", "label,0,1,2"])
def test_a_column_named_as_a_label_is_the_target(table, header):
    data = load_data(table(f"{header}\n1,5,6,7\n0,8,9,10\n"), width=3)
    assert (data.inputs.tolist(), data.targets.tolist()) == ([[5, 6, 7], [8, 9, 10]], [[1], [0]])


def test_two_columns_named_as_labels_need_a_choice(table):
    path = table("label,x,class\n1,5,6\n")
    with pytest.raises(vnnkit.VnnkitError, match="could each be meant"):
        load_data(path, width=2)
    assert load_data(path, ["class"], width=2).targets.tolist() == [[6]]


def test_train_names_its_target_and_the_line_of_a_bad_label(table, cli, tmp_path):
    rows = "".join(f"{at % 2},{at},{at / 7}\n" for at in range(20))
    words = ["--layers", "2,2", "--epochs", 1, "-o", tmp_path / "m.onnx"]
    assert "the target is the column `label`" in cli("train", table(f"label,a,b\n{rows}"), *words).stdout
    assert "t.csv:23" in cli("train", table(f"label,a,b\n{rows}\n7,1,1\n"), *words).stderr
