"""The one exception that means a user's mistake."""


class InputError(ValueError):
    """Bad data, a bad param or a bad file. The message is one line that names the cause and the mend."""
