"""An MkDocs hook for links that leave docs/, such as one to an example.

They work in the repository as they are. For the site, each file or folder that one leads to becomes
a page under repository/, and the link is pointed there.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
# Code is matched too, so that what looks like a link inside it is left alone.
LINK = re.compile(r"```.*?```|`[^`]*`|(?<=\]\()(?P<path>[\w./-]+)(?=[)#])", re.S)
UNSEARCHED = "---\nsearch: {exclude: true}\n---\n"


def on_files(files, config):
    pages = [(f"docs/{page.src_uri}", page) for page in files.documentation_pages()]
    for source, page in pages:  # the list grows, since the README has links of its own
        page.content_string, targets = relinked(page.content_string, source)
        for target in targets:
            if not (ROOT / target).exists():
                raise PluginError(f"{source} links to {target}, which does not exist")
            if files.get_file_from_path(site_path(target)) is None:
                added = File.generated(
                    config,
                    site_path(target),
                    content=UNSEARCHED + as_page(target),
                    inclusion=InclusionLevel.NOT_IN_NAV,
                )
                files.append(added)
                pages.append((target, added))


def relinked(markdown, source):
    """The text with the site's links, and the targets that the site must be given."""
    targets = []

    def replace(match):
        if not match["path"]:
            return match[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(source), match["path"]))
        if not target.startswith("docs/"):
            targets.append(target)
        return posixpath.relpath(site_path(target), posixpath.dirname(site_path(source)) or ".")

    return LINK.sub(replace, markdown), targets


def site_path(path):
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return f"repository/{path.removesuffix('.md')}.md"


def as_page(target):
    path = ROOT / target
    if path.suffix == ".md":
        return path.read_text("utf-8")
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if each.is_file())
        links = "".join(f"- [{name}]({path.name}/{name})\n" for name in names)
        return f"# {target}\n\n{links}"
    return f"# {target}\n\n````{path.suffix[1:]}\n{path.read_text('utf-8')}\n````\n"
