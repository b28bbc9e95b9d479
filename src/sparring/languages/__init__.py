"""One description for each language, and the syntax tools that work from a description."""

from sparring.languages.language import Language
from sparring.languages.python import PYTHON

LANGUAGES = (PYTHON,)


def language_of(path: str) -> Language | None:
    return next((language for language in LANGUAGES if path.endswith(language.suffixes)), None)
