"""What the tests of limits share."""

KIB = 1 << 10
MIB = 1 << 20


def path_of(size):
    """An absolute path of `size` bytes, whose names are short enough for any filesystem."""
    directories = "/tmp" + ("/" + "d" * 199) * ((size - 6) // 200)
    return f"{directories}/".ljust(size, "f")


def padded(text, size):
    """`text`, filled up to `size` bytes with lines of `#` comments."""
    lines, rest = divmod(size - len(text), 100)
    return text + ("#" * 99 + "\n") * lines + "#" * rest
