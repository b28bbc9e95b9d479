"""Searching a solver's sandbox."""

import sparring

# Everything but the system's own folders, which are searched when `everywhere` is set: that takes a while.
_SEARCH = """
cat >/dev/shm/needles
{ git cat-file --batch-all-objects --batch; git log --all; env; cat /proc/*/cmdline; } >/tmp/unpacked 2>/dev/null
for folder in /*; do
    case $folder in
        /proc | /dev | /bin | /sbin | /lib*) continue ;;
        /testbed | /venv | /run | /tmp | /home | /etc | /artifact) ;;
        *) [ "$0" = everywhere ] || continue ;;
    esac
    grep -rlFf /dev/shm/needles -D skip "$folder" 2>/dev/null
done
"""


def secrets_of(task, hidden=True):
    """The longer lines of the fix that the start tree lacks, and the hidden tests' definitions."""
    lines = [line[1:].strip() for line in task.solution.splitlines() if line.startswith("+") and line[:3] != "+++"]
    names = [f"def {test.partition('[')[0].rpartition('::')[2]}(" for test in task.hidden if hidden]
    return [line for line in lines if len(line) >= 25 and not line.startswith(("import ", "from "))] + names


def traces(task, needles, everywhere=False):
    """The files that hold any of the needles."""
    assert needles
    command = ["bash", "-c", _SEARCH, "everywhere" if everywhere else "near"]
    return sparring.exec(task, command, stdin="\n".join(needles).encode()).output.splitlines()
