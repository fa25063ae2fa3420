"""The one kind of failure that users are expected to meet."""


class EaglesError(Exception):
    """Its message is one line that names the cause and the way out."""
