"""Turn a repository into verified bug-fixing tasks, and referee the patches."""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sparring.api import *  # noqa: F403

_VERBS_THAT_ARE_PACKAGES = {"forge", "mine", "play", "train"}


class _Package(ModuleType):
    """Loads the API on first use, which keeps `sparring --help` instant."""

    def __getattr__(self, name: str) -> object:
        if (
            name in _VERBS_THAT_ARE_PACKAGES
            or name == "__all__"
            or not (name.startswith("_") or find_spec(f"sparring.{name}"))
        ):
            return getattr(import_module("sparring.api"), name)
        raise AttributeError(f"module 'sparring' has no attribute {name!r}")

    def __setattr__(self, name: str, value: object) -> None:
        # Importing the package `sparring.forge` must not replace the verb `sparring.forge`.
        if not (isinstance(value, ModuleType) and name in _VERBS_THAT_ARE_PACKAGES):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
