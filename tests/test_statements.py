"""What a mined statement keeps, and what it loses."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparring.mine.statements import scrub

LINE = "total = max(0, total - discount)"
FIX = f"--- a/cart.py\n+++ b/cart.py\n@@ -1,2 +1,2 @@\n cart = Cart(currency='EUR')\n-total -= discount\n+{LINE}\n"
PROBLEM = "A discount makes the total negative."


@pytest.mark.parametrize(
    "noise",
    [
        " Fixes #12",
        "  This fixes #12",
        " (#12)",
        " See https://github.com/acme/shop/pull/12",
        " (in 3f2a9c1d)",
        "\n\nSigned-off-by: Someone <someone@example.com>",
        "\n\n<!-- Describe your change -->\n- [x] Tests added",
        "\n\n```diff\n-old\n+new\n```",
        f"\n\n```python\ndef total():\n    {LINE}\n```",
        "\n\nUse `total=max(0, total-discount)` there.",
        "\r\n\r\n**Update:** it is the subtraction.",
        "\n\nThis was fixed in #13 by clamping.",
    ],
)
def test_what_points_to_the_fix_goes(noise):
    assert scrub(PROBLEM + noise, FIX) == PROBLEM


@pytest.mark.parametrize(
    "text",
    [
        "```python\ncart = Cart(currency='EUR')\n\ncart.total()\n```",
        "The colour '#123456' and the id 'deadbeef12' are refused, and so is 20260131.",
        "RFC 3986 says so: https://www.rfc-editor.org/rfc/rfc3986#section-3",
        "Traceback (most recent call last):\n    total -= discount\nTypeError: unsupported operand",
    ],
)
def test_what_describes_the_problem_stays(text):
    assert scrub(text, FIX) == text


def test_an_example_from_the_changes_documentation_stays():
    use = "cart.total(discount=Percent(10))"
    docs = f"diff --git a/docs/use.rst b/docs/use.rst\n--- a/docs/use.rst\n+++ b/docs/use.rst\n@@ -0,0 +1 @@\n+{use}\n"
    fix = f"{docs}diff --git a/cart.py b/cart.py\n{FIX}"
    assert scrub(f"```\n{use}\n```\n\n{LINE}", fix) == f"```\n{use}\n```"


PIECES = [PROBLEM, LINE, "```", "```diff", "\n", "\n\n", "\r\n", " ", "#12", "<!--", "-->", "3f2a9c1d", "é", "(", ")"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_text_keeps_a_line_of_the_fix(text):
    assert LINE not in scrub(text, FIX)
