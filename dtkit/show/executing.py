"""Running one notebook with papermill, in a kernel whose own chatter stays off the terminal."""

import os
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import papermill
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbconvert.filters import strip_ansi
from nbformat import NotebookNode

from dtkit.support.errors import DtkitError

STDERR = 2


class _QuietKernels(AsyncKernelManager):
    """ipykernel logs errors whenever it is slow to shut down. Its stdout, with the progress bars, is our stderr."""

    async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
        scratch = Path(os.environ["DTKIT_REPORT"])
        if os.name == "posix":  # another program may take a TCP port between its choice and its use
            self.transport, self.ip = "ipc", str(scratch / "kernel")
        with (scratch / "kernel.log").open("w") as log:
            await super().start_kernel(**options, stdout=STDERR, stderr=log)


def execute(notebook: NotebookNode, name: str, parameters: dict[str, Any], folder: Path, scratch: Path) -> NotebookNode:
    """`folder` is where it runs. The notebooks of a report share `scratch`."""
    print(f"Running {name}", file=sys.stderr, flush=True)
    # papermill must start this environment's kernel, and the kernel must know that it is making a report.
    settings = {"DTKIT_REPORT": str(scratch), "PLOTLY_RENDERER": "plotly_mimetype", "JUPYTER_PREFER_ENV_PATH": "1"}
    with patch.dict(os.environ, settings):
        try:
            return papermill.execute_notebook(
                notebook,
                None,
                parameters,
                kernel_name="python3",
                progress_bar=False,
                cwd=folder,
                kernel_manager_class=_QuietKernels,
                extra_arguments=["--IPKernelApp.capture_fd_output=False"],  # so that bars reach the terminal
            )
        except papermill.PapermillExecutionError as error:
            cause = error.evalue if error.ename == "DtkitError" else strip_ansi("\n".join(error.traceback))
            raise DtkitError(f"{name} failed in cell {error.exec_count}, so no report was written.\n{cause}") from None
        except DeadKernelError:
            last_words = (scratch / "kernel.log").read_text(errors="replace")[-1000:]
            raise DtkitError(
                f"The kernel died in {name}, perhaps for lack of memory. No report was written.\n{last_words}".strip()
            ) from None
