"""The command line: dtkit report, dtkit lab and dtkit study."""

import argparse
import os
import shlex
import shutil
import sys
from pathlib import Path

from dtkit.support.errors import DtkitError


def _report(arguments: argparse.Namespace) -> None:
    from dtkit.show import report

    notebooks = report.find_notebooks(arguments.notebooks)
    defaults, given = report.settle(notebooks, {}), {}
    for name, text in arguments.parameter:
        value = report.literal(text)
        given[name] = text if isinstance(defaults.get(name), str) and not isinstance(value, list) else value
    stored = report.read_parameters(arguments.file, notebooks) if arguments.file else {}
    if isinstance(stored, dict):
        report.report(notebooks, stored | given, arguments.out, arguments.name)
        print(arguments.out / f"{report.file_name(arguments.name)}.html")
    else:
        print(report.batch(notebooks, stored, given, arguments.out))


def _lab(arguments: argparse.Namespace) -> None:
    from dtkit.show.report import SHIPPED
    from dtkit.support.files import atomic

    for shipped in SHIPPED.glob("*.ipynb"):
        if not (copy := Path("notebooks") / shipped.name).exists():
            with atomic(copy) as draft:
                shutil.copyfile(shipped, draft)
    start = "--LabApp.default_url=/lab/tree/notebooks/04_steer_rollouts.ipynb"
    environment = os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"}
    os.execve(sys.executable, [sys.executable, "-m", "jupyterlab", start, *arguments.jupyter], environment)


def _study(arguments: argparse.Namespace) -> None:
    from dtkit.study.plans import read_study
    from dtkit.study.studies import run_study
    from dtkit.study.tables import read_claims

    study = read_study(arguments.study, official=arguments.official)
    folder = arguments.out or Path("runs") / study.name
    command = shlex.join(["dtkit", "study", Path(arguments.study).name, *["--official"] * arguments.official])
    options = {name: getattr(arguments, name) for name in ("jobs", "ray", "per_gpu", "device")}
    results = run_study(study, folder, command=command, **options)
    shown = results[["dataset", "reward", "method", "seed", "success", "return"]]
    print(shown.to_string(index=False, float_format="{:.2f}".format), f"\nTables are in {folder}")
    if study.claims:
        print(read_claims(folder).drop_duplicates("claim")[["claim", "verdict"]].to_string(index=False))
    if len(failed := results.dropna(subset="error")):
        causes = "\n".join(f"{row.dataset}, {row.method}, seed {row.seed}: {row.error}" for row in failed.itertuples())
        raise DtkitError(
            f"{len(failed)} of {len(results)} cells failed. Run the command again to retry them.\n{causes}"
        )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dtkit", description="Decision Transformers on robots, from notebooks.")
    commands = parser.add_subparsers(dest="command", required=True)

    report = commands.add_parser("report", help="re-execute notebooks into one HTML file")
    report.add_argument("notebooks", nargs="*", help="paths, or numbers such as 04 (default: 01 to 05)")
    report.add_argument("-p", "--parameter", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"))
    report.add_argument("-f", "--file", type=Path, help="YAML parameters; a list of sets makes a batch")
    report.add_argument("--name", default="report", help="the report's name (default: report)")
    report.add_argument("--out", type=Path, default=Path("reports"), help="its folder (default: reports)")
    report.set_defaults(run=_report)

    lab = commands.add_parser("lab", help="copy missing notebooks to ./notebooks and open JupyterLab with any options")
    lab.set_defaults(run=_lab)

    study = commands.add_parser("study", help="train and score a grid of datasets, rewards, methods and seeds")
    study.add_argument("study", help="a built-in study's name, or a YAML file")
    study.add_argument("--official", action="store_true", help="use downloaded data in place of generated")
    study.add_argument("--out", type=Path, help="the study's folder (default: runs/NAME)")
    study.add_argument("--jobs", type=int, help="cells at once (default: one a GPU, or else one a core)")
    study.add_argument("--device", help="cpu, cuda:1 or mps, for example (default: every GPU, or else the CPU)")
    study.add_argument("--ray", metavar="ADDRESS", help="spread the cells over this Ray cluster")
    study.add_argument("--per-gpu", type=int, default=4, help="cells that share a GPU under Ray (default: 4)")
    study.set_defaults(run=_study)
    return parser


def main(words: list[str] | None = None) -> int:
    parser = _parser()
    arguments, rest = parser.parse_known_args(words)
    if rest and arguments.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.jupyter = rest
    try:
        arguments.run(arguments)
    except DtkitError as error:
        print(f"dtkit: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("dtkit: interrupted. Run the command again to go on from the last checkpoint.", file=sys.stderr)
        return 130
    return 0
