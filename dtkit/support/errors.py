"""Refusals."""

import importlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any


class DtkitError(Exception):
    """Base of every refusal. The message names the cause and the remedy."""


class NoVideo(DtkitError):
    """This machine or this episode cannot be rendered. Everything else still works."""


class NoDownload(DtkitError):
    """A dataset's host could not be reached, or did not give the file."""


class Interrupted(KeyboardInterrupt):
    """Says where the work stopped, and how to go on."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        return [str(self)]


@contextmanager
def interruptible(where: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(where()) from None


def check_choice(what: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise DtkitError(f"Unknown {what} {value!r}. Choose from: {', '.join(map(str, choices))}.")


def check_count(what: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise DtkitError(f"{what} must be a whole number of at least {least}, not {value!r}.")


def require(module: str, extra: str) -> Any:
    """A module that few need, and that one of dtkit's extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DtkitError(
            f"This needs {module} ({error}). In dtkit's checkout, run: pip install '.[{extra}]'"
        ) from error
