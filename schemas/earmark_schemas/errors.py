"""The base of every error that Earmark raises on purpose."""


class EarmarkError(Exception):
    """Something that the user can act on. The message names the cause and, where there is one, the remedy."""
