"""Images in `<domain>/<class>/`, as PACS, Office-Home and DomainNet come."""

from pathlib import Path

from zoo import Collection, Dataset, ZooError
from zoo_builtin.datasets.files import Files
from zoo_builtin.datasets.listing import collect, folders_of


class DomainFolders(Dataset):
    """Your images, in `<domain>/<class>/`. For `leave_domain_out` or `single_domain`."""

    root: Path | None = None
    """A folder or zip file above the domains' folders."""

    def load(self) -> Collection:
        if self.root is None:
            raise ZooError(
                "Set data.root to a folder or zip file of `<domain>/<class>/` folders, "
                "or try the recipe on embedded data with --smoke."
            )
        files = Files(self.root)
        images = files.images()
        names = [name for name in images if name.count("/") >= 2]
        if not names:
            raise ZooError(f"{self.root} has no images in folders `<domain>/<class>/`.")
        left_out = list(files.left_out)
        if len(names) < len(images):
            left_out.append(f"{len(images) - len(names):,} images outside `<domain>/<class>/`")
        folders = folders_of(names, 2)
        classes, domains = [own[-1] for own in folders], [own[0] for own in folders]
        return collect(files, names, {"class": classes}, {"domain": domains}, left_out)
