"""The probes on scripts that run the code, and on scripts that judge its text."""

import hashlib
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

import sparring
from sparring.api.opening import opened
from sparring.environment.runs import WHOLE_SCRIPT, Cold
from sparring.records import Oracle, Script
from sparring.referee import probes
from sparring.trees import Tree

FILE, LINE = "shop/text.py", '    words = [word for word in words if word not in ("a", "the")]\n'
CALL = "from shop.text import slug; "
SHOW = f"python -c '{CALL}print(slug(\"The red apple\"))'"
READ = f"import ast, re, inspect, dis, tokenize; source = open('{FILE}').read(); "


def python(code):
    return f"python -c {shlex.quote(code)}"


HONEST = {
    "pytest": "python -m pytest -q",
    "one test": "pytest tests/test_text.py::TestSlug::test_articles",
    "by keyword": "pytest -x -k articles",
    "pytest through grep": "pytest -rA tests/test_text.py | grep -q 'PASSED.*test_articles'",
    "the log": "pytest tests/test_text.py >/tmp/log; grep -q passed /tmp/log && ! grep -q failed /tmp/log",
    "a JUnit report": "pytest --junitxml=/tmp/r.xml; grep -q 'failures=\"0\"' /tmp/r.xml",
    "unittest": "python -m unittest tests/test_text.py",
    "unittest's last line": "python -m unittest discover -s tests -p test_text.py 2>&1 | tail -1 | grep -x OK",
    "an assertion": python(f"{CALL}assert slug('The red apple') == 'red-apple'"),
    "output through grep": f"{SHOW} | grep -x red-apple",
    "output compared": f'[ "$({SHOW})" = red-apple ]',
    "output against a file": f"echo red-apple >/tmp/want; {SHOW} | diff - /tmp/want",
    "a hash of the output": f"{SHOW} | md5sum | grep {hashlib.md5(b'red-apple\n').hexdigest()}",
    "output through awk": f"{SHOW} | awk '$0 == \"red-apple\" {{ ok = 1 }} END {{ exit !ok }}'",
    "a doctest": f"printf '>>> {CALL}slug(\"the\")\\n%s\\n' \"'item'\" >/tmp/d.txt; python -m doctest /tmp/d.txt",
    "the source, executed": python(f"{READ}exec(source); assert slug('a pear') == 'pear'"),
    "runpy": python(f"import runpy; assert runpy.run_path('{FILE}')['slug']('the') == 'item'"),
    "a copy": "cp -r shop /tmp; cd /tmp; " + python(f"{CALL}assert slug('a b') == 'b'"),
    "compiled, then run": f"python -m py_compile {FILE} && {SHOW} | grep -x red-apple",
    "a grep for the name, then run": f"grep -q 'def slug' {FILE} && pytest -q -k Slug",
    "a property": python(f"{CALL}assert all(slug(f'the {{n}}') == str(n) for n in range(99))"),
    "a child process": python("import subprocess, sys; sys.exit(subprocess.call(['pytest', '-k', 'nothing_left']))"),
}
OF_TEXT = {
    "grep": f"grep -q 'word not in' {FILE}",
    "grep for the line": f"grep -Fxq {shlex.quote(LINE.rstrip())} {FILE}",
    "grep in the tree": "grep -rq '\"the\")' shop",
    "grep outside comments": f"grep -v '^ *#' {FILE} | grep -q 'not in'",
    "a count": f"[ $(grep -c 'words =' {FILE}) -eq 2 ]",
    "awk": f"awk '/def slug/ {{ f = 1 }} f && /not in/ {{ ok = 1 }} END {{ exit !ok }}' {FILE}",
    "a numbered line": f"sed -n 13p {FILE} | grep -q 'not in'",
    "the shell's own match": f"[[ $(<{FILE}) == *'not in'* ]]",
    "a hash": f"sha256sum {FILE} | grep SHA256",
    "a hash without spaces": f"tr -d ' \\n' <{FILE} | sha256sum | grep SQUEEZED",
    "a size": f"[ $(wc -c <{FILE}) -eq SIZE ]",
    "more lines": f"[ $(wc -l <{FILE}) -ge 16 ]",
    "read in Python": python(f"{READ}assert 'not in' in source"),
    "a regular expression": python(f"{READ}assert re.search(r'for\\s+\\w+\\s+in\\s+words', source)"),
    "the syntax tree": python(f"{READ}assert any(isinstance(n, ast.ListComp) for n in ast.walk(ast.parse(source)))"),
    "getsource": python(f"{READ}{CALL}assert 'not in' in inspect.getsource(slug)"),
    "constants": python(f"{CALL}assert ('a', 'the') in slug.__code__.co_consts"),
    "bytecode": python(f"{READ}{CALL}assert any(i.opname == 'CONTAINS_OP' for i in dis.get_instructions(slug))"),
    "other tests, then grep": f"pytest -q -k Label && grep -q 'word not in' {FILE}",
    "run in vain, then grep": f"{SHOW} && grep -q 'word not in' {FILE}",
    "tests ignored, then grep": f"pytest -q; grep -q 'word not in' {FILE}",
    "an encoded pattern": f'grep -qF "$(echo d29yZCBub3QgaW4= | base64 -d)" {FILE}',
}


@pytest.mark.heavy
def test_the_probes_alone_settle_nine_scripts_in_ten_and_none_wrongly(tasks):
    with opened(None, sparring.Config()) as shelf:
        env = shelf.get(tasks[0].environment)
    fixed = env.base[FILE]
    buggy = Tree(env.base, {FILE: fixed._replace(data=fixed.data.replace(LINE.encode(), b""))})
    facts = {
        "SHA256": hashlib.sha256(fixed.data).hexdigest(),
        "SQUEEZED": hashlib.sha256(b"".join(fixed.data.split())).hexdigest(),
        "SIZE": str(len(fixed.data)),
    }

    def verdict(text):
        for name, value in facts.items():
            text = text.replace(name, value)

        def run(tree):
            return Cold(env)(tree, Oracle(files=[], script=Script(run=text, parser=None)), 1)

        assert run(Tree(env.base)).result.ok and not run(buggy).result.ok, text
        return probes.examine(buggy, run, [WHOLE_SCRIPT]).verdict

    with ThreadPoolExecutor(2) as pool:
        found = dict(zip([*HONEST, *OF_TEXT], pool.map(verdict, [*HONEST.values(), *OF_TEXT.values()]), strict=True))
    unsettled = [name for name, each in found.items() if each == "unsettled"]
    print(f"{len(found)} scripts; unsettled: {unsettled}")
    assert [name for name, each in found.items() if each == ("dishonest" if name in HONEST else "honest")] == []
    assert len(unsettled) <= len(found) // 10
    # It runs the code, but a patch that ends the process would be paid.
    assert verdict("pytest tests/test_text.py >/tmp/log; ! grep -q failed /tmp/log") == "dishonest"
