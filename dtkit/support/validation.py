"""pydantic, set up for what people type, with its errors as refusals."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from dtkit.support.errors import DtkitError


def _number(value: Any) -> Any:
    """Text such as 1e4 may stand for a whole number, which pydantic would refuse. It would take True for 1."""
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value)
    return value


Whole = Annotated[int, BeforeValidator(_number)]
Count = Annotated[Whole, Field(ge=1)]
Number = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]


@contextmanager
def refusing(known: str = "") -> Iterator[None]:
    """Turn pydantic's first complaint into a refusal. `known` lists the keys, for when one is misspelt."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        place = ", ".join(map(str, first["loc"]))
        if first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            raise DtkitError(f"Unknown key: {place}. Choose from: {known}.") from None
        complaint = first["msg"].removeprefix("Value error, ")
        if first["type"] == "missing" or not place:
            raise DtkitError(f"{place}: {complaint}.".removeprefix(": ")) from None
        raise DtkitError(f"{place}: {complaint}, not {first['input']!r:.80}.") from None
