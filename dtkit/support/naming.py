"""`module:function`, as a user types it in a study file or a notebook's parameters.

Nothing that comes from a data file or a stored run may pass through here.
"""

import os
import pkgutil
import re
import sys
from typing import Any

from dtkit.support.errors import DtkitError

CODE = re.compile(r"^[\w.]+:[\w.]+$")


def imported(name: Any, home: str = ".") -> Any:
    """The module may be installed, in `home` or in the working folder. What is not such a name is given back."""
    if not (isinstance(name, str) and CODE.fullmatch(name)):
        return name
    for folder in map(os.path.abspath, (home, ".")):
        if folder not in sys.path:
            sys.path.append(folder)  # it stays, since workers must find the module too
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise DtkitError(f"{name} could not be imported: {error}. Put its file in {os.path.abspath(home)}.") from error
    if not callable(found):
        raise DtkitError(f"{name} must be a function or a class, not {found!r:.80}.")
    return found
