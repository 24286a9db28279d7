"""Errors that are shown as one message, with no traceback."""


class UbpError(Exception):
    """Something that the user can put right. The message says what, and how."""
