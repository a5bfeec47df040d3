"""The table of `zoo check --device`, in Markdown, to paste into a bug report."""

import platform
import time
import traceback
from collections import Counter
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from unittest import SkipTest

import torch

from zoo.core import registry
from zoo.core.contracts.shift import Shift
from zoo.core.device import describe, seeded
from zoo.core.errors import ZooError
from zoo.core.terminal import printable
from zoo.testing.devices import COMPARISONS, precisions
from zoo.testing.suite import build

PACKAGES = (registry.DISTRIBUTION, "torch", "torchvision", "timm", "triton", "numba", "numpy")
WIDTHS = (8, 21, 8, 8, 7)


def print_comparison(entries: Sequence[registry.Entry], options: str, device: torch.device) -> bool:
    """Print each row as it is ready. Returns whether every component agreed with the CPU."""
    began, columns = time.perf_counter(), precisions(device)
    print(*_environment(device), "", sep="\n")
    widths = [*WIDTHS[: 2 + len(columns)], WIDTHS[-1]]

    def print_row(*cells: str) -> None:
        padded = (printable(cell).ljust(width) for cell, width in zip(cells, widths, strict=True))
        print(f"| {' | '.join(padded)} |", flush=True)

    print_row("Kind", "Component", *columns, "Result")
    print_row(*("-" * width for width in widths))
    verdicts, remarks = Counter[str](), list[str]()
    for entry in entries:
        if (row := _compare(entry, options, device)) is not None:
            cells, verdict, said = row
            print_row(entry.kind, entry.name, *cells, verdict)
            verdicts[verdict.lower()] += 1
            remarks += [f"- {entry.kind} {entry.name}: {text}" for text in said]
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    summary = (
        f"{counts}, in {time.perf_counter() - began:.0f} s." if counts else "Nothing to compare."
    )
    legend = "Each figure is the difference from the CPU in float32, as a share. 0 is equal."
    print("", *map(printable, remarks), legend, summary, sep="\n")
    return not verdicts["failed"]


def _compare(
    entry: registry.Entry, options: str, device: torch.device
) -> tuple[list[str], str, list[str]] | None:
    """A cell for each precision, the verdict and any remarks; or None, if it uses no device."""
    if entry.kind in ("dataset", "loader"):
        return None
    cells, remarks, verdict = [], [], "passed"
    for precision in precisions(device):
        cells.append("")
        try:
            contract, component = build(entry, options)
            if contract not in COMPARISONS:
                return None
            if contract is Shift and precision != "float32":
                continue  # Shifts always compute in float32.
            with seeded(0, device):
                found = COMPARISONS[contract](component, str(device), precision)
            cells[-1] = f"{found.value:.4f}"
            if not found.is_small:
                verdict = "FAILED"
                remarks.append(f"in {precision} it may differ by at most {found.limit:.4f}.")
        except SkipTest as reason:
            verdict, remarks = "skipped", [str(reason)]
        except Exception as error:  # A plugin, or a driver, may raise anything.
            if options and isinstance(error, ZooError) and str(error).startswith("the options"):
                raise
            cells[-1], verdict = "error", "FAILED"
            remarks.append(f"in {precision}, {_located(error)}")
    return (cells, verdict, remarks) if any(cells) or remarks else None


def _located(error: Exception) -> str:
    """The error in one line, with the last place outside torch that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if "torch" not in Path(frame.filename).parts][-1]
    message = " ".join(str(error).split())
    return f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}: {message:.300}"


def _environment(device: torch.device) -> list[str]:
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        try:
            versions.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            versions.append(f"no {package}")
    where = describe(device)
    if device.type == "cuda":
        major, minor = torch.cuda.get_device_capability(device)
        where += f", capability {major}.{minor}, CUDA {torch.version.cuda}"
        where += f", cuDNN {torch.backends.cudnn.version()}"
    return [f"- Device: {where}", f"- System: {platform.platform()}", f"- {', '.join(versions)}"]
