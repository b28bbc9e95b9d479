"""`grade --predictions`."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from repos import cli, records

import sparring
from sparring.referee.predictions import Prediction, Problem, read, wilson

SHAPES = {
    "lines": lambda rows, indent: "".join(json.dumps(row) + "\n" for row in rows),
    "list": lambda rows, indent: json.dumps(rows, indent=indent),
    "keyed": lambda rows, indent: json.dumps({row["instance_id"]: row for row in rows}, indent=indent),
    "keyed, no ids": lambda rows, indent: json.dumps(
        {row["instance_id"]: {"model_patch": row["model_patch"]} for row in rows}, indent=indent
    ),
}


def row(task, patch):
    return {"instance_id": task, "model_name_or_path": "model", "model_patch": patch}


def read_text(text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "file").write_bytes(text.encode())
        return list(read(Path(folder, "file")))


@given(
    st.dictionaries(st.text('ab-1{"\\', min_size=1), st.text(), min_size=1, max_size=4),
    st.sampled_from(list(SHAPES)),
    st.sampled_from([None, 2]),
    st.sampled_from(["", "\ufeff", "\n"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_every_shape_gives_the_same_predictions(given, shape, indent, opening, newline):
    text = opening + SHAPES[shape]([row(*item) for item in given.items()], indent).replace("\n", newline)
    assert [(found.task, found.patch) for found in read_text(text)] == list(given.items())


FRAGMENTS = [
    *'{}[]:,"\n1',
    "null",
    '"instance_id"',
    '"model_patch"',
    '"\\udc00"',
    json.dumps(row("a", "b")),
    "9" * 5000,
]


@given(st.lists(st.sampled_from(FRAGMENTS)).map("".join))
def test_any_text_gives_rows_or_a_clear_refusal(text):
    try:
        found = read_text(text)
    except sparring.InputError as error:
        assert "is not valid JSON at line" in str(error)
    else:
        assert all(1 <= each.line <= text.count("\n") + 1 for each in found)


def test_a_damaged_line_costs_only_itself():
    good = json.dumps(row("a", "b"))
    lines = ["[1, 2]", good[:-9], good, "", "[" * 100_000, "9" * 5000, '{"instance_id": "\\udc00"}', f"{good} junk"]
    found = read_text("\n".join([good, *lines]))
    assert [each.line for each in found if isinstance(each, Prediction)] == [1, 4, 9]
    problems = [each for each in found if isinstance(each, Problem)]
    assert [json.loads(each.model_dump_json())["line"] for each in problems] == [2, 3, 6, 7, 8, 9]


def test_a_null_entry_does_not_hide_the_keyed_shape():
    found = read_text(json.dumps({"a": None, "b": {"model_patch": "fix"}}, indent=1))
    assert [(type(each), each.line, each.task) for each in found] == [(Problem, 2, "a"), (Prediction, 3, "b")]


def test_a_cut_off_list_is_refused():
    with pytest.raises(sparring.InputError, match="not valid JSON at line 3"):
        read_text('[\n{"instance_id": "a", "model_patch": ""},\n{"instance_id": "b", "mod')


def test_the_interval_is_wilsons():
    assert wilson(5, 10) == pytest.approx((0.2366, 0.7634), abs=1e-4)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


def test_problems_are_reported_by_line_and_the_rest_are_graded(tasks, tmp_path):
    a, b, c, d = (task.id for task in tasks[:4])
    rows = [row(a, tasks[0].solution), row("unknown", ""), row(b, ""), row(a, ""), row(c, None), row(d, "junk")]
    (tmp_path / "all.jsonl").write_text(SHAPES["lines"](rows, None))
    done = cli("grade", "--predictions", "all.jsonl", "--jobs", 2, "--json")
    reasons = [(line["task"], line["reason"]) for line in records(done)]
    assert reasons == [(a, "resolved"), (b, "empty_patch"), (d, "patch_does_not_apply")]
    assert done.returncode == 2
    expected = ["line 2: No task", f"line 4: repeats task {a} of line 1", "line 5: `model_patch` is null"]
    expected += ["Resolved 1 of 3: 33.3% (95% interval 6.1% to 79.2%)", "empty_patch", "3 predictions could not be"]
    assert [text for text in expected if text not in done.stderr] == []


def test_an_interrupted_run_goes_on_where_it_stopped(tasks, tmp_path, home):
    file = tmp_path / "all.json"
    file.write_text(SHAPES["keyed"]([row(task.id, task.solution) for task in tasks[:2]], 2))

    def interrupt(result):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sparring.grade_predictions(file, jobs=1, on_result=interrupt)

    # With no runner, only a saved verdict can be given. The fault is reported, and is not saved.
    (runner,) = home.glob("dependencies/*/lib/python3*/site-packages/_pytest")
    runner.rename(tmp_path / "away")
    scores = sparring.grade_predictions(file)
    assert [verdict.task for verdict in scores.verdicts] == [tasks[0].id]
    assert [(problem.task, problem.is_fault) for problem in scores.problems] == [(tasks[1].id, True)]

    (tmp_path / "away").rename(runner)
    done = cli("grade", "--predictions", file)
    assert (done.returncode, "Resolved 2 of 2" in done.stdout) == (0, True)


def test_a_file_with_no_predictions_is_bad_input(tmp_path):
    (tmp_path / "none.json").write_text("[]")
    done = cli("grade", "--predictions", "none.json")
    assert (done.returncode, "has no predictions" in done.stderr) == (2, True)
