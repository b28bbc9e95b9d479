"""Options that several commands share."""

from typing import Annotated

from cyclopts import Parameter

Json = Annotated[
    bool,
    Parameter(name="--json", help="Print JSON Lines on stdout, and everything else on stderr.", show_default=False),
]
Jobs = Annotated[
    int | None, Parameter(name=["--jobs", "-j"], help="How many sandboxes run at once. One for each core by default.")
]
TaskId = Annotated[str, Parameter(help="A task's id, or a unique prefix of it.")]
