"""Small real repositories, and the command line as a user runs it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

SHOP = {
    "shop/__init__.py": "",
    "shop/cart.py": '''
        """A shopping cart."""

        import math

        from shop.text import label


        class Cart:
            def __init__(self):
                self.lines = {}

            def add(self, name, price, quantity=1):
                if quantity < 1:
                    raise ValueError("quantity must be positive")
                # A second line for the same thing joins the first.
                if name in self.lines:
                    old_price, old_quantity = self.lines[name]
                    price = min(price, old_price)
                    quantity += old_quantity
                self.lines[name] = (price, quantity)

            def total(self, code=None):
                total = sum(price * quantity for price, quantity in self.lines.values())
                if code == "HALF":
                    total = math.ceil(total / 2)
                elif code == "TEN":
                    total = max(0, total - 10)
                return total

            def receipt(self, width=12):
                rows = []
                for name, (price, quantity) in sorted(self.lines.items()):
                    rows.append(f"{label(name, width)} {price * quantity}")
                return rows
        ''',
    "shop/text.py": '''
        """Names as they are printed."""


        def label(name, width):
            name = name.strip()
            if len(name) > width:
                name = name[: width - 1] + "~"
            return name.title()


        def slug(name):
            words = name.lower().split()
            words = [word for word in words if word not in ("a", "the")]
            if not words:
                return "item"
            return "-".join(words)
        ''',
    "tests/helpers.py": """
        from shop.cart import Cart


        def cart_of(*lines):
            cart = Cart()
            for line in lines:
                cart.add(*line)
            return cart


        def check(actual, expected):
            assert actual == expected
        """,
    "tests/data/receipt.txt": "Apple 6\nPear 5\n",
    "tests/test_cart.py": """
        from pathlib import Path

        import pytest
        from helpers import cart_of, check


        def test_empty():
            assert cart_of().total() == 0


        def test_total():
            assert cart_of(("apple", 3, 2), ("pear", 5)).total() == 11


        def test_same_thing_twice():
            check(cart_of(("apple", 3), ("apple", 3, 2)).total(), 9)


        def test_lower_price_wins():
            assert cart_of(("apple", 2), ("apple", 3)).total() == 4


        def test_bad_quantity():
            with pytest.raises(ValueError):
                cart_of(("apple", 3, 0))


        def test_half():
            assert cart_of(("pear", 5)).total("HALF") == 3


        def test_half_of_many():
            assert cart_of(("pear", 5, 4)).total("HALF") == 10


        @pytest.mark.parametrize(("price", "expected"), [(25, 15), (4, 0)])
        def test_ten(price, expected):
            assert cart_of(("pear", price)).total("TEN") == expected


        def test_receipt():
            expected = (Path(__file__).parent / "data/receipt.txt").read_text().splitlines()
            assert cart_of(("pear", 5), ("apple", 3, 2)).receipt() == expected
        """,
    "tests/test_text.py": """
        import unittest

        from shop.text import label, slug


        class TestLabel(unittest.TestCase):
            def test_short(self):
                self.assertEqual(label("pear", 8), "Pear")

            def test_spaces(self):
                self.assertEqual(label(" pear ", 8), "Pear")

            def test_long(self):
                self.assertEqual(label("pomegranate", 5), "Pome~")

            def test_just_too_long(self):
                self.assertEqual(label("banana", 5), "Bana~")


        class TestSlug(unittest.TestCase):
            def test_words(self):
                self.assertEqual(slug("Red Apple"), "red-apple")

            def test_articles(self):
                self.assertEqual(slug("The red apple"), "red-apple")

            def test_nothing_left(self):
                self.assertEqual(slug("the"), "item")
        """,
}


@dataclass(frozen=True)
class Repo:
    path: Path

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def write(self, files):
        """Text is dedented, bytes are written as they are, and `None` deletes."""
        for name, content in files.items():
            target = self.path / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                target.unlink(missing_ok=True)
            else:
                target.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
        return self

    def read(self, name):
        return (self.path / name).read_text()

    def replace(self, name, old, new):
        data = (self.path / name).read_bytes()
        assert old.encode() in data
        return self.write({name: data.replace(old.encode(), new.encode(), 1)})

    def append(self, name, text):
        return self.write({name: f"{self.read(name)}\n\n{dedent(text).lstrip('\n')}".encode()})

    def git(self, *args, stdin=None, date=None):
        identity = ("-c", "user.name=tester", "-c", "user.email=tester@localhost")
        env = os.environ | {f"GIT_{role}_DATE": f"{date}T12:00:00Z" for role in ("AUTHOR", "COMMITTER") if date}
        command = ["git", *identity, *args]
        return subprocess.run(command, cwd=self.path, input=stdin, env=env, check=True, capture_output=True).stdout

    @property
    def head(self):
        return self.git("rev-parse", "HEAD").decode().strip()

    def commit(self, message="Change", date=None):
        if not (self.path / ".git").exists():
            self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", message, date=date)
        return self

    def apply(self, patch):
        self.git("apply", stdin=patch.encode())
        return self

    def diff(self, *options):
        """Everything that has changed since the last commit."""
        self.git("add", "-Af")
        return self.git("diff", "--cached", "--binary", *options)


def command(*args):
    return [sys.executable, "-m", "sparring", *map(str, args)]


def cli(*args, stdin="", env=None):
    done = subprocess.run(command(*args), input=stdin, capture_output=True, text=True, env=os.environ | (env or {}))
    assert "Traceback (most recent" not in done.stderr, done.stderr
    return done


def records(done):
    return [json.loads(line) for line in done.stdout.splitlines()]
