"""Labelling in the terminal. Each answer is saved before the next example is shown."""

import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from rich.columns import Columns
from rich.console import Console
from rich.text import Text

from icl.bank.bank import Bank
from icl.cli.terminal import plain_console, printable
from icl.core.errors import IclError, suggest
from icl.core.records import Example, normalize_name

#: With more classes than this, they are listed only on request.
MAX_CLASSES_LISTED = 12
#: Fewer typed letters than this never choose a class on their own.
MIN_TYPED_LETTERS = 3
COMMANDS = ("skip", "undo", "quit", "list", "new")
# Letters and digits. Unlike with \w, an underscore separates words.
_WORD = re.compile(r"[^\W_]+")


class _Action(NamedTuple):
    """What a typed line asks for: one of `COMMANDS`, "label", or "" if it must be typed again."""

    name: str = ""
    argument: str = ""


def label_in_terminal(bank: Bank) -> dict[str, int]:
    """Asks for each pending example's label. Returns how many were `added` and `skipped`."""
    return _Labeller(bank).run()


class _TextInput:
    """Reads what is typed as free text."""

    instructions = "Type the output. Or /skip, /undo, /quit."
    unknown_command = "No such command. For an output that starts with /, type //."

    def __init__(self, bank: Bank, console: Console) -> None:
        self._bank = bank
        self._console = console

    def show_options(self, *, requested: bool) -> None:
        """Shows the possible answers. Free text has none."""

    def interpret(self, typed: str) -> _Action:
        return self._slash_command(typed) or _Action("label", typed[1:] if typed.startswith("//") else typed)

    def _slash_command(self, typed: str) -> _Action | None:
        """Reads a command such as /skip, or /s for short. Returns None if the line is no command."""
        word, _, rest = typed.partition(" ")
        if not re.fullmatch("/[a-z]+", word, re.I):
            return None
        matches = [command for command in COMMANDS if command.startswith(word[1:].lower())]
        if matches == ["new"] or (matches and not rest):
            return _Action(matches[0], rest.strip())
        self._console.print(self.unknown_command)
        return _Action()


class _ClassInput(_TextInput):
    """Reads what is typed as a class: its name, its number in the last menu, or the starts of its words."""

    instructions = "Type a class, or parts of its name. Or /skip, /undo, /list, /new CLASS, /quit."
    unknown_command = "No such command."
    _menu: Sequence[str] = ()

    def show_options(self, *, requested: bool) -> None:
        classes = list(self._bank.task.labels)
        self._show_menu(classes if requested or len(classes) <= MAX_CLASSES_LISTED else ())

    def interpret(self, typed: str) -> _Action:
        task = self._bank.task
        if label := task.output_type.find_class(typed):
            return _Action("label", label)
        if command := self._slash_command(typed):
            return command
        if not typed or typed.lower() in COMMANDS:
            return _Action(typed.lower())
        if typed.isdecimal() and self._has_numbered_menu and 0 < int(typed) <= len(self._menu):
            return _Action("label", self._menu[int(typed) - 1])
        matches = [label for label, word in task.labels.items() if _starts_words(typed, f"{label} {word}")]
        if len(matches) == 1 and len(typed) >= MIN_TYPED_LETTERS:
            return _Action("label", matches[0])
        if matches:
            self._show_menu(matches)
        else:
            self._console.print(
                printable(f"No such class. {suggest(typed, task.labels)} To add it, type /new {typed}")
            )
        return _Action()

    @property
    def _has_numbered_menu(self) -> bool:
        """Whether menus are numbered. They are not if a class is itself a number, to avoid a mix-up."""
        return self._bank.task.output_type.is_class_position("0")

    def _show_menu(self, classes: Sequence[str]) -> None:
        self._menu = classes
        entries = [
            f"{n:2} {label}" if self._has_numbered_menu else label for n, label in enumerate(classes, 1)
        ]
        if entries:
            self._console.print(
                Columns([Text(printable(entry)) for entry in entries], padding=(0, 3), column_first=True)
            )


class _Labeller:
    def __init__(self, bank: Bank) -> None:
        self._bank = bank
        self._console = plain_console(stderr=True)
        self._input = (_ClassInput if bank.task.output_type.has_classes else _TextInput)(bank, self._console)
        # Each answered example, with "added" or "skipped".
        self._history: list[tuple[Example, str]] = []

    def run(self) -> dict[str, int]:
        if self._bank.pending:
            self._say(f"{self._input.instructions} Every answer is saved at once.")
        else:
            self._say("Nothing is pending. Pick more with `icl select`.")
        undone = None
        with suppress(EOFError, KeyboardInterrupt):
            while pending := self._bank.pending:
                undone = self._ask(undone or pending[0], len(pending))
        outcomes = [outcome for _, outcome in self._history]
        return {outcome: outcomes.count(outcome) for outcome in ("added", "skipped")}

    def _ask(self, example: Example, left: int) -> Example | None:
        """Asks until the example is answered.

        After an undo, returns the example whose answer was taken back.
        """
        self._console.rule(f"{left} left")
        for name, text in example.fields.items():
            self._say(f"{name}: {text}" if len(example.fields) > 1 else text, style="bold")
        self._input.show_options(requested=False)
        while True:
            action, argument = self._input.interpret(self._read_line())
            try:
                if action == "quit":
                    raise EOFError
                if action == "undo" and self._history:
                    self._bank.reopen(self._history[-1][0].id)
                    return self._history.pop()[0]
                if action == "skip":
                    self._bank.skip(example.id)
                    self._history.append((example, "skipped"))
                    return None
                if action in ("label", "new") and argument:
                    self._bank.label(
                        {example.id: argument}, new_classes=[argument] if action == "new" else []
                    )
                    self._history.append((example, "added"))
                    self._say(f"Saved: {argument}", style="green")
                    return None
            except IclError as error:
                self._say(f"Not saved. {error}", style="red")
                continue
            if action == "list":
                self._input.show_options(requested=True)
            elif action in ("undo", "new"):
                self._say("Nothing to undo." if action == "undo" else "Type /new and the class's name.")

    def _read_line(self) -> str:
        if sys.stdin.isatty() and sys.stdout.isatty():
            with suppress(ImportError):
                import readline  # noqa: F401  Gives `input` line editing.
            return input("> ").strip()
        print("> ", end="", file=sys.stderr, flush=True)
        return input().strip()

    def _say(self, text: str, style: str | None = None) -> None:
        self._console.print(printable(text), style=style)


def _starts_words(typed: str, name: str) -> bool:
    """Whether each typed part starts a word of the name: "card arr" finds card_arrival."""
    parts = _WORD.findall(normalize_name(typed))
    words = _WORD.findall(normalize_name(name))
    return bool(parts) and all(any(word.startswith(part) for word in words) for part in parts)
