"""`zoo new-plugin`."""

import re
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from zoo.cli.arguments import Force
from zoo.core import registry
from zoo.core.errors import ZooError, suggestion
from zoo.core.outputs import OutputFolder
from zoo.core.terminal import printable

FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "src/{package}/__init__.py": "{kind}.py",
    "src/{package}/recipes/{component}_demo.yaml": "recipe.yaml",
    "tests/test_{component}.py": "test.py",
}
"""Each file to write, and its template."""


def new_plugin(
    name: Annotated[Path, typer.Argument(help="The new folder, whose name the component takes.")],
    kind: Annotated[str, typer.Option(help=f"One of: {', '.join(registry.KINDS)}.")] = "method",
    force: Force = False,
) -> None:
    """Write a package with a working plugin, its tests and a recipe."""
    from jinja2 import Environment, PackageLoader

    kind, folder = kind.lower(), name.expanduser()
    if kind not in registry.KINDS:
        raise ZooError(f"There is no kind '{kind}'. {suggestion(kind, registry.KINDS)}")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", folder.name):
        raise ZooError(f"'{folder.name}' cannot name a package. Use letters, digits, - and _.")
    component = folder.name.lower().replace("-", "_")
    if taken := registry.matching(component):
        raise ZooError(
            f"{taken[0].package} already has a {taken[0].kind} '{component}'. Choose another name."
        )
    output = OutputFolder(folder, "new-plugin", force=force)
    if any(folder.glob("*")) and not (output.receipts.names() or force):
        raise ZooError(f"{folder} exists. Choose another name, or give --force.")
    values = {
        "kind": kind,
        "component": component,
        "package": f"{registry.DISTRIBUTION}_{component}",
        "distribution": f"{registry.DISTRIBUTION}-{component.replace('_', '-')}",
        "class_name": component.title().replace("_", "") + kind.title(),
        "requirement": f"{registry.DISTRIBUTION}>={version(registry.DISTRIBUTION)}",
    }
    loader = PackageLoader("zoo.cli", "plugin_templates")
    templates = Environment(loader=loader, keep_trailing_newline=True)
    output.expect(*(target.format(**values) for target in FILES))
    with output.drafting() as draft:
        for target, template in FILES.items():
            path = draft / target.format(**values)
            path.parent.mkdir(parents=True, exist_ok=True)
            text = templates.get_template(f"{template.format(**values)}.jinja").render(values)
            path.write_text(text, encoding="utf-8")
    steps = [
        f"pip install -e {folder.absolute()}",
        f"zoo check {component}",
        f"zoo run {component}_demo",
    ]
    print(printable("\n  ".join([f"Wrote the {kind} '{component}'. Next:", *steps])))
