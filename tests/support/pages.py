"""The examples in a page of the manual."""

import re
from pathlib import Path


def blocks(page):
    """The language and the text of each."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(console):
    """Each command after a $, and what it is shown to print."""
    return re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", console.replace("\\\n", ""), re.M)


def saved_as_script(python):
    """Save a block that begins with a file's name, as the reader is told to, and say if it does."""
    if name := re.match(r"# (\w+\.py)\n", python):
        Path(name[1]).write_text(python)
    return bool(name)
