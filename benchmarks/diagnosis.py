"""What `zoo diagnose` finds in folders whose change is known.

    python benchmarks/diagnosis.py MODEL CLEAN [SHIFTED...] [--source SOURCE]

CLEAN has a subfolder for each class. It is diagnosed whole, and so are its largest class alone and
a third of its classes, which are other mixes. The right finding for SHIFTED is `appearance`, or
`unfamiliar` where the model no longer knows its classes.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import zoo


def other_mixes(clean, scratch):
    classes = sorted(sorted(clean.iterdir()), key=lambda one: -len(list(one.iterdir())))
    for name, kept in (("one class", classes[:1]), ("a third of the classes", classes[1::3])):
        for one in kept:
            shutil.copytree(one, scratch / name / one.name)
        yield scratch / name


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("clean", type=Path)
    parser.add_argument("shifted", nargs="*", type=Path)
    parser.add_argument("--source", type=Path, help="For a model that has no reference.")
    given = parser.parse_args(arguments)
    model = zoo.load(given.model)
    with tempfile.TemporaryDirectory() as scratch:
        for target in (given.clean, *other_mixes(given.clean, Path(scratch)), *given.shifted):
            found = zoo.diagnose(model, given.source, target)
            loss = f" Loss: {100 * found.loss['value']:.0f} points." if found.loss else ""
            print(f"{target.name} ({found.images}): {found.finding}. {found.explanation}{loss}")


if __name__ == "__main__":
    main()
