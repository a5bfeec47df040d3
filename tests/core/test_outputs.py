"""A command replaces only what the same command wrote and nobody has changed since."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save

from zoo import ZooError
from zoo.core.files import replacing, write
from zoo.core.outputs import Output

CONTENTS = {
    "p.csv": b"path,class\na.png,cat\n",
    "p.html": b"<p>cat</p>",
    "m.safetensors": save({"cat": torch.ones(3)}, {"zoo": "{}"}),
    "m.onnx": b"\x12\x03cat",
}
TERMINATED = """
import os, signal, zoo.cli, zoo.cli.copy
zoo.cli.copy.write = lambda path, content: (path.touch(), os.kill(os.getpid(), signal.SIGTERM))
zoo.cli.main(["copy", "quickstart"])
"""

pytestmark = pytest.mark.usefixtures("own_cache")


def put(path, command="predict", content=None, **options):
    with Output(path, command, **options).drafting() as draft:
        write(draft, content or CONTENTS[draft.name])
    return Path(path)


@pytest.mark.parametrize("name", CONTENTS)
def test_only_the_same_command_replaces_a_file_and_only_unchanged(name):
    path = put(name)
    put(name)
    with pytest.raises(ZooError, match=f"{name} was not written by `zoo adapt`.*--force"):
        Output(name, "adapt")
    path.write_bytes(path.read_bytes().replace(b"cat", b"dog"))
    with pytest.raises(ZooError, match="--force"):
        Output(name, "predict")
    assert b"dog" not in put(name, force=True).read_bytes()


@pytest.mark.parametrize("name", CONTENTS)
def test_a_copy_is_known_and_a_lost_cache_loses_no_file(name, own_cache):
    shutil.copyfile(put(name), "copy")
    Output("copy", "predict")
    shutil.rmtree(own_cache, ignore_errors=True)
    if name == "p.csv":
        with pytest.raises(ZooError, match="--force"):
            Output("copy", "predict")
    else:
        Output("copy", "predict")


def test_a_moved_table_needs_no_cache(own_cache):
    put("old/p.csv")
    if not (hasattr(os, "listxattr") and os.listxattr("old/p.csv")):
        pytest.skip("needs a file system with extended attributes")
    shutil.rmtree(own_cache)
    Path("old").rename("new")
    assert put("new/p.csv", content=b"again").read_bytes() == b"again"


def test_a_receipt_disturbs_no_reader():
    assert put("p.csv").read_bytes() == CONTENTS["p.csv"]
    assert load_file(put("m.safetensors"))["cat"].tolist() == [1, 1, 1]
    assert pytest.importorskip("onnx").load(put("m.onnx")).producer_name == "cat"


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_never_replaced_by_any_name(link):
    link(put("p.csv"), "link")
    with pytest.raises(ZooError, match="is an input"):
        Output("link", "predict", "p.csv", force=True)


def test_a_link_is_judged_by_its_file_and_an_empty_file_holds_nothing():
    Path("link").symlink_to("real")
    Path("real").touch()
    assert put("link", content=b"new").is_symlink() and Path("real").read_text() == "new"
    Path("real").write_text("mine")
    with pytest.raises(ZooError, match="--force"):
        Output("link", "predict")


@pytest.mark.parametrize("existed", [False, True])
def test_a_file_that_is_written_during_the_work_stays_and_so_does_the_result(existed):
    output = Output(put("p.csv") if existed else "p.csv", "predict")
    with pytest.raises(ZooError, match=r"p-new\.csv"), output.drafting() as draft:
        write(draft, "result")
        Path("p.csv").write_text("mine")
    assert (Path("p.csv").read_text(), Path("p-new.csv").read_text()) == ("mine", "result")


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_sigterm_leaves_no_draft():
    done = subprocess.run([sys.executable, "-c", TERMINATED], capture_output=True, text=True)
    assert done.returncode == -signal.SIGTERM and "SIGTERM" in done.stderr
    assert not list(Path().iterdir())


def test_a_write_that_finds_no_room_names_the_cause_and_the_file():
    resource = pytest.importorskip("resource")
    put("m.pt", content=b"earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        with (
            pytest.raises(OSError) as raised,
            Output("m.pt", "predict").drafting() as draft,
            replacing(draft) as file,
        ):
            torch.save(torch.ones(10**6), file)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, "m.pt")
    assert Path("m.pt").read_text() == "earlier" and not list(Path().glob(".*"))


def test_a_runs_edited_files_stay_until_forced(run, zoo, tiny, own_cache):
    run()
    shutil.copytree("out", "copy", copy_function=shutil.copyfile)
    shutil.rmtree(own_cache)
    assert zoo("report", "copy").status == 0 and not Path("copy/earlier").exists()
    for name in ("results.csv", "tables.tex", "recipe.yaml"):
        with Path("out", name).open("a") as file:
            file.write("# mine\n")
        refused = zoo("run", tiny, "--out", "out")
        assert refused.status == 2 and name in refused.err and "Running" not in refused.err
        assert zoo("report", "out").status == (0 if name == "recipe.yaml" else 2)
        assert "# mine" in Path("out", name).read_text()
        run("--force")
        assert "# mine" not in Path("out", name).read_text()
    assert set(run("methods=bn", "--force")["method"]) == {"bn"}


def test_the_report_of_a_run_without_receipts_is_copied_before_it_is_renewed(zoo):
    shutil.copytree(Path(__file__).parents[1] / "stored" / "run-1", "old")
    Path("old/results.csv").write_text("mine")
    assert zoo("report", "old").status == zoo("report", "old").status == 0
    assert [path.read_text() for path in Path("old").glob("earlier*/results.csv")] == ["mine"]
    assert Path("old/results.csv").read_text().startswith("data,holdout")


def test_a_new_plugin_is_written_again_only_while_it_is_untouched(zoo):
    assert zoo("new-plugin", "mine").status == zoo("new-plugin", "mine").status == 0
    Path("mine/README.md").write_text("notes")
    assert "README.md" in zoo("new-plugin", "mine").err
    assert Path("mine/README.md").read_text() == "notes"
