"""Labelling in the terminal. Each answer is saved before the next example is shown."""

import re
import sys
from collections.abc import Sequence
from contextlib import suppress

from rich.columns import Columns
from rich.text import Text

from icl.bank.bank import Bank
from icl.cli.terminal import plain_console, printable
from icl.core.errors import IclError, suggest
from icl.core.records import Example, normalize_name

#: With more classes than this, they are listed only on request.
ALWAYS_LISTED = 12
#: Fewer letters than this never choose a class on their own.
SHORTEST_PART = 3
COMMANDS = ("skip", "undo", "quit", "list", "new")


def label_in_terminal(bank: Bank) -> dict[str, int]:
    return _Session(bank).run()


class _Session:
    def __init__(self, bank: Bank) -> None:
        self._bank = bank
        self._console = plain_console(stderr=True)
        self._menu: Sequence[str] = ()
        self._done: list[tuple[Example, str]] = []

    def run(self) -> dict[str, int]:
        if not self._bank.pending:
            self._say("Nothing is pending. Pick more with `icl select`.")
        else:
            how = "a class, or parts of its name" if self._bank.task.labels else "the output"
            more = ", /list, /new CLASS" if self._bank.task.labels else ""
            self._say(f"Type {how}. Or /skip, /undo{more}, /quit. Every answer is saved at once.")
        again = None
        with suppress(EOFError, KeyboardInterrupt):
            while pending := self._bank.pending:
                again = self._ask(again or pending[0], len(pending))
        kinds = [kind for _, kind in self._done]
        return {kind: kinds.count(kind) for kind in ("added", "skipped")}

    def _ask(self, example: Example, left: int) -> Example | None:
        """Returns the example to ask next, if an undo says which."""
        self._console.rule(f"{left} left")
        for name, text in example.fields.items():
            self._say(f"{name}: {text}" if len(example.fields) > 1 else text, style="bold")
        labels = list(self._bank.task.labels)
        self._offer(labels if len(labels) <= ALWAYS_LISTED else ())
        while True:
            command, argument = self._interpret(self._read())
            try:
                if command == "quit":
                    raise EOFError
                if command == "undo" and self._done:
                    self._bank.reopen(self._done[-1][0].id)
                    return self._done.pop()[0]
                if command == "skip":
                    self._bank.skip(example.id)
                    self._done.append((example, "skipped"))
                    return None
                if command in ("label", "new") and argument:
                    self._bank.label({example.id: argument}, new_classes=[argument] * (command == "new"))
                    self._done.append((example, "added"))
                    self._say(f"Saved: {argument}", style="green")
                    return None
            except IclError as error:
                self._say(f"Not saved. {error}", style="red")
                continue
            if command == "list":
                self._offer(labels)
            elif command in ("undo", "new"):
                self._say("Nothing to undo." if command == "undo" else "Type /new and the class's name.")

    def _read(self) -> str:
        if sys.stdin.isatty() and sys.stdout.isatty():
            with suppress(ImportError):
                import readline  # noqa: F401  Gives `input` line editing.
            return input("> ").strip()
        print("> ", end="", file=sys.stderr, flush=True)
        return input().strip()

    def _interpret(self, typed: str) -> tuple[str, str]:
        task = self._bank.task
        if label := task.find_label(typed):
            return "label", label
        word, _, rest = typed.partition(" ")
        if re.fullmatch("/[a-z]+", word, re.I):
            full = [command for command in COMMANDS if command.startswith(word[1:].lower())]
            if full and (full == ["new"] or not rest):
                return full[0], rest.strip()
            self._say("No such command." + " For an output that starts with /, type //." * (not task.labels))
            return "", ""
        if not task.labels or not typed:
            return "label", typed[typed.startswith("//") :]
        if typed.lower() in COMMANDS:
            return typed.lower(), ""
        if typed.isdecimal() and self._is_numbered() and 0 < int(typed) <= len(self._menu):
            return "label", self._menu[int(typed) - 1]
        matches = [label for label, word in task.labels.items() if _starts_words(typed, f"{label} {word}")]
        if len(matches) == 1 and len(typed) >= SHORTEST_PART:
            return "label", matches[0]
        if matches:
            self._offer(matches)
        else:
            self._say(f"No such class. {suggest(typed, task.labels)} To add it, type /new {typed}")
        return "", ""

    def _is_numbered(self) -> bool:
        """Where a class is itself a number, a menu's numbers would be taken for it."""
        return self._bank.task.is_position("0")

    def _offer(self, labels: Sequence[str]) -> None:
        self._menu = labels
        entries = [f"{n:2} {label}" if self._is_numbered() else label for n, label in enumerate(labels, 1)]
        if entries:
            self._console.print(
                Columns([Text(printable(entry)) for entry in entries], padding=(0, 3), column_first=True)
            )

    def _say(self, text: str, style: str | None = None) -> None:
        self._console.print(printable(text), style=style)


def _starts_words(typed: str, name: str) -> bool:
    """Whether each typed part starts a word of the name: "card arr" finds card_arrival."""
    parts, words = (re.findall(r"[^\W_]+", normalize_name(text)) for text in (typed, name))
    return bool(parts) and all(any(word.startswith(part) for word in words) for part in parts)
