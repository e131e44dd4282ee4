"""The exceptions that mean a user's mistake."""


class InputError(ValueError):
    """Bad data, a bad param or a bad file. The message is one line that names the cause and the mend."""


class RowsChangedError(InputError):
    """Two reads of the training data gave different rows."""

    def __str__(self) -> str:
        return (
            "The input gave different rows when it was read again, as a limit or a sample after a shuffle can, and "
            "caching it was refused or did not help. Write it to a table, and fit on that."
        )
