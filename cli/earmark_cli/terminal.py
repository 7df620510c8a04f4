"""Users' text on a terminal, where a control character could hide or forge what is shown."""


def safe(text: str) -> str:
    """The text on one line, with control, bidirectional and other unseen characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
