"""Labelling in the terminal. Each answer is saved before the next example is shown."""

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from rich.columns import Columns
from rich.console import Console
from rich.text import Text

from icl.bank.bank import Bank, store_of
from icl.bank.exchange.importer import withdraw_ruling
from icl.bank.log.blinding import blinded, hidden_columns
from icl.cli.terminal import plain_console, printable
from icl.core.errors import IclError, suggest
from icl.core.records import Example, normalize_name, output_text
from icl.tasks.outputs.base import NOTHING, says_nothing_applies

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


class _TextInput:
    """Reads what is typed as free text."""

    instructions = "Type the output. Or /skip, /undo, /quit."
    unknown_command = "No such command. For an output that starts with /, type //."

    def __init__(self, bank: Bank, console: Console) -> None:
        self._bank = bank
        self._console = console

    def show_options(self, *, requested: bool) -> None:
        """Shows the possible answers. Free text has none."""

    def read(self, read_line: Callable[[str], str]) -> _Action:
        """`read_line` takes what to show before the cursor."""
        return self.interpret(read_line("> "))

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
        classes = list(self._bank.task.classes)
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
        matches = [label for label, word in task.classes.items() if _starts_words(typed, f"{label} {word}")]
        if len(matches) == 1 and len(typed) >= MIN_TYPED_LETTERS:
            return _Action("label", matches[0])
        if matches:
            self._show_menu(matches)
        else:
            self._console.print(
                printable(f"No such class. {suggest(typed, task.classes)} To add it, type /new {typed}")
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


class _TagInput(_ClassInput):
    """Reads several tags from a line, each as a class is read."""

    instructions = (
        f"Type the tags with ; between them, or {NOTHING}. Or /skip, /undo, /list, /new TAG, /quit."
    )

    def interpret(self, typed: str) -> _Action:
        output_type = self._bank.task.output_type
        if output_type.find_class(typed) or not (says_nothing_applies(typed) or re.search("[;|,]", typed)):
            action = super().interpret(typed)
            return _Action("label", output_text([action.argument])) if action.name == "label" else action
        if command := self._slash_command(typed):
            return command
        parts = [] if says_nothing_applies(typed) else re.split(";" if ";" in typed else "[|,]", typed)
        tags = []
        for part in filter(str.strip, parts):
            action = super().interpret(part.strip())
            if action.name != "label":
                return _Action()
            tags.append(action.argument)
        return _Action("label", output_text(tags)) if tags or not parts else _Action()

    @property
    def _has_numbered_menu(self) -> bool:
        return not any(label.isdecimal() for label in self._bank.task.classes)


class _FormInput(_TextInput):
    """Asks for the fields of a flat schema one by one."""

    instructions = (
        "Type each field, or press Enter to leave it out. Or a whole JSON object, /skip, /undo, /quit."
    )

    def read(self, read_line: Callable[[str], str]) -> _Action:
        output_type = self._bank.task.output_type
        cells: dict[str, str] = {}
        for field, choices in output_type.form_fields.items():
            listed = f" ({', '.join(choices)})" if choices else ""
            action = self.interpret(read_line(printable(f"{field}{listed}> ")))
            if action.name != "label" or (not cells and action.argument.startswith("{")):
                return action
            cells[field] = action.argument
        return _Action("label", output_text(output_type.read_form(cells)))


_INPUT_OF_EDITOR = {"class": _ClassInput, "tags": _TagInput, "fields": _FormInput}


class Labeller:
    """Asks for each pending example's label, or for a `ruling` on each conflict."""

    def __init__(self, bank: Bank, annotator: str | None, *, ruling: bool) -> None:
        self._bank, self._annotator, self._ruling = bank, annotator, ruling
        self._console = plain_console(stderr=True)
        self._input = _INPUT_OF_EDITOR.get(bank.task.output_type.editor, _TextInput)(bank, self._console)
        # Each answered example, with "added" or "skipped".
        self._history: list[tuple[Example, str]] = []

    def run(self) -> dict[str, int]:
        """Returns how many were `added` and `skipped`."""
        if self._waiting():
            self._say(f"{self._input.instructions} Every answer is saved at once.")
        elif self._ruling:
            self._say("There are no conflicts.")
        elif self._bank.pending:
            self._say(
                "What is pending is for other annotators. Check the name, or pick more with `icl select`."
            )
        else:
            self._say("Nothing is pending. Pick more with `icl select`.")
        undone = None
        with suppress(EOFError, KeyboardInterrupt):
            while pending := self._waiting():
                undone = self._ask(undone or pending[0], len(pending))
        outcomes = [outcome for _, outcome in self._history]
        return {outcome: outcomes.count(outcome) for outcome in ("added", "skipped")}

    def _waiting(self) -> Sequence[Example]:
        if self._ruling:
            passed = {example.key for example, _ in self._history}
            return [
                conflict.example for conflict in self._bank.conflicts if conflict.example.key not in passed
            ]
        return self._bank.pending_for(self._annotator) if self._annotator else self._bank.pending

    def _ask(self, example: Example, left: int) -> Example | None:
        """Asks until the example is answered.

        After an undo, returns the example whose answer was taken back.
        """
        self._console.rule(f"{left} left")
        for name, text in example.fields.items():
            self._say(f"{name}: {text}" if len(example.fields) > 1 else text, style="bold")
        for name, text in blinded(example, hidden_columns(store_of(self._bank).state)).kept.items():
            self._say(f"{name}: {text}", style="dim")
        for conflict in self._bank.conflicts if self._ruling else ():
            if conflict.example.key == example.key:
                self._say(conflict.summary)
        self._input.show_options(requested=False)
        while True:
            action, argument = self._input.read(self._read_line)
            try:
                if action == "quit":
                    raise EOFError
                if action == "undo" and self._history:
                    last, outcome = self._history[-1]
                    if not self._ruling:
                        self._bank.reopen(last.id, annotator=self._annotator)
                    elif outcome == "added":
                        withdraw_ruling(store_of(self._bank), last)
                    return self._history.pop()[0]
                if action == "skip":
                    if not self._ruling:
                        self._bank.skip(example.id, annotator=self._annotator)
                    self._history.append((example, "skipped"))
                    return None
                if action == "new" and argument and self._bank.task.output_type.has_tags:
                    self._bank.label({}, new_classes=[argument])
                    self._say(f"Added the tag {argument}. Now type all of this text's tags.", style="green")
                    continue
                if action in ("label", "new") and argument:
                    new = [argument] if action == "new" else []
                    self._bank.label(
                        {example.id: argument},
                        new_classes=new,
                        annotator=self._annotator,
                        ruling=self._ruling,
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

    def _read_line(self, prompt: str) -> str:
        if sys.stdin.isatty() and sys.stdout.isatty():
            with suppress(ImportError):
                import readline  # noqa: F401  Gives `input` line editing.
            return input(prompt).strip()
        print(prompt, end="", file=sys.stderr, flush=True)
        return input().strip()

    def _say(self, text: str, style: str | None = None) -> None:
        self._console.print(printable(text), style=style)


def _starts_words(typed: str, name: str) -> bool:
    """Whether each typed part starts a word of the name: "card arr" finds card_arrival."""
    parts = _WORD.findall(normalize_name(typed))
    words = _WORD.findall(normalize_name(name))
    return bool(parts) and all(any(word.startswith(part) for word in words) for part in parts)
