"""Brings the README, the changelog and the notebooks into the site, with links that work there too."""

import posixpath
import re
from pathlib import Path

from mkdocs.plugins import event_priority
from mkdocs.structure.files import File
from nbconvert import MarkdownExporter

ROOT = Path(__file__).parents[2]
NOTEBOOKS = {f"notebooks/{path.stem}.md": path for path in sorted(ROOT.glob("notebooks/*.ipynb"))}
LINK = re.compile(r"\[([^\]]*)\]\((?!\w+:|#)([^)#]+)(#[^)]*)?\)")  # to another file of the repository


def on_config(config):
    config.nav.insert(-2, {"Notebooks": list(NOTEBOOKS)})


def on_files(files, config):
    for name in ("README.md", "CHANGELOG.md"):
        files.append(File.generated(config, name, abs_src_path=str(ROOT / name)))
    for page, path in NOTEBOOKS.items():  # with the outputs that they store: nothing is run
        text, resources = MarkdownExporter().from_filename(str(path), resources={"unique_key": path.stem})
        text = text.replace('<table border="1" class="dataframe">', "<table>")  # the theme styles plain tables
        files.append(File.generated(config, page, content=text))
        for name, image in resources["outputs"].items():
            files.append(File.generated(config, f"notebooks/{name}", content=image))


def place_in_site(path):
    """Where a file of the repository is, if the site has it."""
    return next(iter(NOTEBOOKS)) if path == "notebooks" else path.removeprefix("docs/").replace(".ipynb", ".md")


@event_priority(100)
def on_page_markdown(markdown, page, config, files):
    here = posixpath.dirname(page.file.src_uri)
    in_repository = here if page.file.generated_by else posixpath.join("docs", here)

    def relink(link):
        text, target, anchor = link.groups("")
        path = posixpath.normpath(posixpath.join(in_repository, target))
        if files.get_file_from_path(place := place_in_site(path)):
            return f"[{text}]({posixpath.relpath(place, here or '.')}{anchor})"
        # The site has no source files, so a link to one becomes its text. A broken link stays, and fails the build.
        return text if (ROOT / path).exists() else link[0]

    return LINK.sub(relink, markdown)
