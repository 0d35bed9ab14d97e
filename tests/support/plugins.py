"""Offers entry points as an installed package would, without installing one."""


def write_distribution(site, name, plugins):
    """It counts as installed wherever `site` is on the module path."""
    folder = site / f"{name}-1.0.dist-info"
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    lines = [f"{plugin} = {target}" for plugin, target in plugins.items()]
    (folder / "entry_points.txt").write_text("\n".join(["[stoker.models]", *lines]))
