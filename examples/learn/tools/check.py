"""Runs one module's tests, and prints how each ends."""

import sys

sys.path.insert(0, ".")
path, tests = f"tests/test_{sys.argv[1]}.py", {}
with open(path) as file:
    exec(compile(file.read(), path, "exec"), tests)
for name in [name for name in tests if name.startswith("test_")]:
    try:
        tests[name]()
        print(f"{path}::{name}", "passed")
    except Exception:
        print(f"{path}::{name}", "failed")
