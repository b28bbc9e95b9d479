"""How long work tells its caller what it is doing."""


class Progress:
    """Says nothing. Subclass it to show progress. It may be called from any thread."""

    def begin(self, subject: str) -> None:
        """The steps and notes that follow are about this source."""

    def step(self, text: str, done: int | None = None, total: int | None = None) -> None:
        """What is going on now."""

    def note(self, text: str) -> None:
        """Something that the user should still see when the work is over."""


SILENT = Progress()
