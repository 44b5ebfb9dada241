"""What a Python environment says about projects that were installed into it from a folder."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit


@dataclass(frozen=True)
class InstalledProject:
    name: str
    source: Path
    editable: bool


def site_folders(prefix: Path) -> list[Path]:
    return sorted(prefix.glob("lib/python*/site-packages"))


def installed_projects(prefix: Path) -> Iterator[InstalledProject]:
    """Installers record where a project came from in direct_url.json (PEP 610)."""
    for site in site_folders(prefix):
        for record in site.glob("*.dist-info/direct_url.json"):
            try:
                origin = json.loads(record.read_bytes())
                source, editable = unquote(urlsplit(origin["url"]).path), origin["dir_info"].get("editable")
            except (OSError, ValueError, KeyError):
                continue  # installed from an archive or a repository
            yield InstalledProject(record.parent.name.partition("-")[0], Path(source), bool(editable))
