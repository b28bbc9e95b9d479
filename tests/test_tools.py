import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparring.agent.formats import Text
from sparring.agent.scribe import Scribe
from sparring.agent.tools import Action, Malformed, Tools, cut
from sparring.config import Limits
from sparring.records import Message, ToolCall
from sparring.sandbox import Spec, open_sandbox


@pytest.fixture
def use():
    with open_sandbox(Spec(Limits(output_mb=1, disk_mb=8, memory_mb=256, processes=64))) as box:
        tools = Tools(box, output_chars=200)
        yield lambda tool, timeout_s=20, **arguments: tools.use(Action(tool, arguments), timeout_s)


@pytest.fixture
def bash(use):
    return lambda command, timeout_s=20: use("bash", timeout_s, command=command)


def test_the_shell_keeps_its_folder_variables_functions_and_jobs(bash, use):
    bash("cd /tmp; name=pear; greet() { echo hello $name; }; sleep 100 &")
    use("create", path="a", content="b")
    assert bash("greet; pwd; kill -0 $!") == "hello pear\n/tmp\n[exit status 0]"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("printf out; printf err >&2; (exit 3)", "outerr\n[exit status 3]"),
        ("cat; read line", "[exit status 1]"),
        ("echo 'unclosed", "[exit status 2]"),
        ("cat <<END\nno end", "no end\n[exit status 0]"),
        ("exec >/dev/null 2>&1 <&-", "[exit status 0]"),
        ("set -euxv", "[exit status 0]"),
        ("printf() { :; }; eval() { :; }; PATH=", "[exit status 0]"),
        (r"printf '\377é'", "\ufffdé\n[exit status 0]"),
        ("", "[exit status 0]"),
    ],
)
def test_no_command_confuses_the_shell(bash, command, expected):
    assert bash(command).endswith(expected)
    assert bash("false; echo still here") == "still here\n[exit status 0]"


@pytest.mark.parametrize(
    ("command", "timeout_s", "expected"),
    [
        ("echo begun; sleep 100", 0.3, "[The command was stopped after 0.3 s."),
        ("while :; do :; done", 0.3, "stopped after 0.3 s"),
        ("kill -STOP $$", 0.3, "stopped after 0.3 s"),
        ("yes", 20, "stopped at the output limit"),
        ("exit 7", 20, "The shell exited with status 7."),
        ("set -e; false; echo unreachable", 20, "[The shell exited with status 1."),
        ("kill -9 $$", 20, "The shell exited with status 137."),
    ],
)
def test_a_lost_shell_is_replaced_by_one_in_the_same_state(bash, command, timeout_s, expected):
    bash("mkdir 'a b'; cd 'a b'; export FRUIT='red apple'")
    assert expected in bash(command, timeout_s)
    assert bash("pwd; echo $FRUIT; grep -lx sleep /proc/*/comm") == "/testbed/a b\nred apple\n[exit status 1]"


def test_long_output_loses_its_middle_and_says_so(bash):
    lines = bash("seq 10000").splitlines()
    assert (lines[0], *lines[-2:]) == ("1", "10000", "[exit status 0]")
    assert any(line.startswith("[48694 characters cut from the middle.") for line in lines)


def test_edit_changes_one_place_and_keeps_the_rest(bash, use):
    bash(r"printf 'caf\351\r\none\r\ntwo\r\n' > real; chmod 750 real; ln -s real link")
    assert use("edit", path="link", old_str="one\ntwo", new_str="1\n2") == "Edited /testbed/link at line 2."
    assert bash(r"printf 'caf\351\r\n1\r\n2\r\n' | cmp - real && stat -c %a real") == "750\n[exit status 0]"


@pytest.mark.parametrize(
    ("path", "old", "expected"),
    [
        ("file", "x = 1", "more than once in /testbed/file, first at lines 1 and 3"),
        ("file", "z", "not in /testbed/file. Look"),
        ("file", "y=2", "matches but for whitespace"),
        ("file", "", "old_str is empty"),
        ("absent", "x", "No such file"),
        ("/tmp", "x", "Is a directory"),
        ("/etc/passwd", "nobody", "cannot write /etc/passwd: Read-only"),
    ],
)
def test_a_failed_edit_says_why_and_changes_nothing(bash, use, path, old, expected):
    use("create", path="file", content="x = 1\ny = 2\nx = 1\n")
    assert expected in use("edit", path=path, old_str=old, new_str="new")
    assert bash("cat file") == "x = 1\ny = 2\nx = 1\n[exit status 0]"


def test_create_makes_folders_and_reports_what_it_cannot_do(bash, use):
    assert use("create", path="new folder/-é.txt", content="$HOME\n") == "Wrote /testbed/new folder/-é.txt."
    assert bash("cat new*/*") == "$HOME\n[exit status 0]"
    assert "Read-only" in use("create", path="/usr/new/file", content="")
    assert use("create", path="big", content="x" * 9_000_000).startswith("Error: cannot write /testbed/big")


def test_any_bytes_are_written_as_they_are():
    with open_sandbox(Spec()) as box:
        scribe = Scribe(box)

        @given(st.binary() | st.text(" \t\n\\'$é").map(str.encode), st.sampled_from(["a", " é\n", "b\\/c"]))
        def written(data, name):
            assert scribe.write(f"/testbed/{name}", data) is None
            assert box.read([name], 1 << 20)[name].data == data

        written()
        box.run(["bash", "-c", "kill -9 -1"], timeout_s=20)
        written()


_JSON = st.recursive(
    st.none() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["command", "path", "content"]), inner),
)


@given(st.sampled_from(["bash", "create", "submit", "view"]), st.text() | _JSON.map(json.dumps))
def test_any_call_is_sound_or_malformed(name, arguments):
    try:
        action = Action.read(ToolCall(id="1", name=name, arguments=arguments))
    except Malformed as problem:
        assert name in str(problem) or "path" in str(problem)
    else:
        assert all(text.encode().decode() == text for text in action.arguments.values())


@given(st.text(), st.integers(2, 50))
def test_cutting_keeps_both_ends(text, most):
    short = cut(text, most)
    assert short.startswith(text[: most // 2]) and short.endswith(text[-(most // 2) :])
    assert (short == text) == (len(text) <= most)


def _read(text):
    return [tuple(Action.read(call)) for call in Text().calls(Message(role="assistant", content=text))]


@given(st.lists(st.sampled_from(["</function>", "<function=submit>", "\n", " "]) | st.text()).map("".join), st.text())
def test_the_text_format_carries_any_text_as_it_is(content, prose):
    call = (
        f"<function=create>\n<parameter=path>a</parameter>\n<parameter=content>\n{content}\n</parameter>\n</function>"
    )
    assert _read(f"{prose}{call}<function=submit></function>") == [
        ("create", {"path": "a", "content": content}),
        ("submit", {}),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "<function=bash><parameter=command>rm -rf /tes",
        "<function=bash>ls</function><function=submit></function>",
        "<think>I could <function=submit></function></think>",
    ],
)
def test_an_unfinished_or_imagined_call_is_not_made(text):
    assert _read(text) == []
