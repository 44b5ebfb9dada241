"""The tools that read and change a profile's skills, by the rules with which Hermes loads them."""

import contextlib
import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import Field

from keryx.core.config_files import Yaml
from keryx.core.errors import Conflict, Forbidden, InvalidInput, KeryxError, NotFound, TooLarge
from keryx.core.records import Line, Record, RelativePath, printable
from keryx.core.redaction import is_secret_name
from keryx.extras.operator.change import MAX_EDITED_BYTES, MAX_WRITTEN_BYTES, PlannedChange, Write, edit_of, patched
from keryx.extras.operator.files import Content, OldString
from keryx.extras.tools.context import tool
from keryx.extras.tools.install import Install, ProfileArgument, text_of
from keryx.runners.hermes.profile import Profile

_MAIN = "SKILL.md"
_FOLDERS = ("references", "templates", "scripts", "assets")
_NOT_SEARCHED = {"node_modules", "venv", "site-packages", "__pycache__"}
_MAX_FILES, _MAX_DEPTH, _MAX_CHARACTERS, _MAX_DESCRIPTION = 500, 5, 100_000, 1_024
_NewName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9._-]{0,63}$", description="Lower case, digits and . _ -")]


class InstalledSkill(Record):
    name: str
    description: str
    folder: str
    """Relative to the profile's `skills` folder."""


class Skills(Record):
    skills: tuple[InstalledSkill, ...]


class SkillText(Record):
    name: str
    content: str
    files: tuple[str, ...]


class SkillDiff(Record):
    diff: str


def skills_of(profile: Profile) -> list[InstalledSkill]:
    found, top = [], profile.folder / "skills"
    for parent, folders, files in os.walk(top, followlinks=True):
        inside = Path(parent).relative_to(top)
        is_skill = _MAIN in files and bool(inside.parts)
        passed_over = {*_NOT_SEARCHED, *_FOLDERS * is_skill} if len(inside.parts) < _MAX_DEPTH else {*folders}
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in passed_over)
        if is_skill:
            name, description = inside.name, ""
            with contextlib.suppress(KeryxError):  # one that Hermes would not accept can still be repaired
                name, description = _front_matter(text_of(Path(parent, _MAIN).resolve(), MAX_EDITED_BYTES))
            found.append(InstalledSkill(name=printable(name), description=description, folder=printable(str(inside))))
    return found


@tool("hermes")
def hermes_skill_list(install: Install, profile: ProfileArgument = "default") -> Skills:
    """List the profile's skills, with their descriptions."""
    return Skills(skills=tuple(skills_of(install.profile(profile))))


@tool("hermes")
def hermes_skill_view(
    install: Install, name: Line, profile: ProfileArgument = "default", file_path: RelativePath = _MAIN
) -> SkillText:
    """Read a skill's SKILL.md, or another of its files, and the names of them all."""
    folder = _find(install, profile, name)
    files = [
        printable(str(file.relative_to(folder))) for file, is_denied in install.guard.walk(folder) if not is_denied
    ]
    text = text_of(_inside(install, folder, file_path), MAX_EDITED_BYTES)
    return SkillText(name=name, content=text.removeprefix("\ufeff"), files=tuple(files[:_MAX_FILES]))


@tool("operator")
def hermes_skill_diff(
    install: Install,
    profile: ProfileArgument = "default",
    name: Line = "",
    proposed_content: Content | None = None,
    old_string: OldString | None = None,
    new_string: Content | None = None,
    file_path: RelativePath = _MAIN,
) -> SkillDiff:
    """Show what `proposed_content`, or replacing `old_string` by `new_string`, would change in a skill."""
    file = _inside(install, _find(install, profile, name), file_path)
    if proposed_content is None:
        if old_string is None or new_string is None:
            raise InvalidInput("give `proposed_content`, or `old_string` and `new_string`")
        proposed_content = patched(
            install.redactor.text(text_of(file, MAX_EDITED_BYTES)), old_string, new_string, everywhere=False
        )
    change = PlannedChange(name, writes=[edit_of(file, proposed_content.encode())]).without_idle_writes()
    return SkillDiff(diff=str(change.parameters(install, "read_only").get("diff", "")))


@tool("operator", "skills", changes=True)
def hermes_skill_create(
    install: Install, profile: ProfileArgument = "default", name: _NewName = "", content: Content = ""
) -> PlannedChange:
    """Create a skill. `content` is its SKILL.md: front matter with `name` and `description`, then the instructions."""
    folder = _new_folder(install.profile(profile), name, name)
    return _writing(install, f"Create the skill {name}", profile, folder, _MAIN, content)


@tool("operator", "skills", changes=True)
def hermes_skill_edit(
    install: Install, profile: ProfileArgument = "default", name: Line = "", content: Content = ""
) -> PlannedChange:
    """Replace a skill's SKILL.md."""
    return _writing(install, f"Rewrite the skill {name}", profile, _find(install, profile, name), _MAIN, content)


@tool("operator", "skills", changes=True)
def hermes_skill_patch(
    install: Install,
    profile: ProfileArgument = "default",
    name: Line = "",
    old_string: OldString = "",
    new_string: Content = "",
    file_path: RelativePath = _MAIN,
    replace_all: bool = False,
) -> PlannedChange:
    """Replace exact text in one of a skill's files. It must be there once, unless `replace_all` is set."""
    folder = _find(install, profile, name)
    text = text_of(_inside(install, folder, file_path), MAX_EDITED_BYTES)
    patched(install.redactor.text(text), old_string, new_string, everywhere=replace_all)
    content = patched(text, old_string, new_string, everywhere=replace_all)
    return _writing(install, f"Patch the skill {name}", profile, folder, file_path, content)


@tool("operator", "skills", changes=True)
def hermes_skill_write_file(
    install: Install,
    profile: ProfileArgument = "default",
    name: Line = "",
    file_path: RelativePath = "",
    file_content: Content = "",
) -> PlannedChange:
    """Write a file under a skill's references, templates, scripts or assets."""
    if file_path != _MAIN and (file_path.partition("/")[0] not in _FOLDERS or "/" not in file_path):
        raise InvalidInput(f"`file_path` must be under one of: {', '.join(_FOLDERS)}")
    return _writing(
        install, f"Write a file of the skill {name}", profile, _find(install, profile, name), file_path, file_content
    )


@tool("operator", "skills", changes=True)
def hermes_skill_copy(
    install: Install, source_profile: ProfileArgument, target_profile: ProfileArgument, name: Line
) -> PlannedChange:
    """Copy a skill to another profile, in place of any of that name there. Secret files and links stay behind."""
    source, target = _find(install, source_profile, name), install.profile(target_profile)
    try:
        folder = _find(install, target_profile, name)
    except NotFound:
        folder = _new_folder(target, name, _skill(install.profile(source_profile), name).folder)
    if folder == source:
        raise Conflict("the two profiles have the very same folder for that skill")
    old, new = _removals(install, folder), {each.path.relative_to(source): each for each in _removals(install, source)}
    writes = [each for each in old if each.path.relative_to(folder) not in new]
    for path, file in reversed(new.items()):
        writes.append(
            edit_of(_inside(install, folder, str(path)), file.before, MAX_WRITTEN_BYTES).changed(mode=file.mode)
        )
    return PlannedChange(
        f"Copy the skill {name} from the profile {source_profile}",
        target_profile,
        writes,
        path=folder,
        moves_files=True,
    )


@tool("operator", "skills", changes=True)
def hermes_skill_sync_to_default(install: Install, source_profile: ProfileArgument, name: Line) -> PlannedChange:
    """Copy a skill to the default profile, in place of any of that name there."""
    change: PlannedChange = hermes_skill_copy.function(install, source_profile, "default", name)
    return change


@tool("operator", "skills", changes=True)
def hermes_skill_delete(install: Install, profile: ProfileArgument = "default", name: Line = "") -> PlannedChange:
    """Delete a skill. Its secret files and links stay."""
    folder = _find(install, profile, name)
    if not folder.is_relative_to((install.profile(profile).folder / "skills").resolve()):
        raise Conflict(f"the skill {name} is a link to {folder}, which is not the profile's to delete")
    return PlannedChange(f"Delete the skill {name}", profile, _removals(install, folder), path=folder, moves_files=True)


def _skill(profile: Profile, name: str) -> InstalledSkill:
    skills = skills_of(profile)
    found = [each for each in skills if each.folder == name]
    found = found or [each for each in skills if name in (each.name, Path(each.folder).name)]
    if not found:
        raise NotFound(f"the profile `{profile.name}` has no skill {name[:100]!r}; see hermes_skill_list")
    if len(found) > 1:
        raise InvalidInput(f"several skills have that name; give one of: {', '.join(each.folder for each in found)}")
    return found[0]


def _find(install: Install, profile_name: str, name: str) -> Path:
    profile = install.profile(profile_name)
    return install.guard.path(str(profile.folder / "skills" / _skill(profile, name).folder), "anywhere")


def _new_folder(profile: Profile, name: str, inside: str) -> Path:
    folder = profile.folder / "skills" / inside
    if any(
        name in (each.name, Path(each.folder).name) or f"{each.folder}/".startswith(f"{inside}/")
        for each in skills_of(profile)
    ):
        raise Conflict(f"the profile `{profile.name}` has a skill or a category `{name}` already")
    if is_secret_name(folder.name) or folder.name in _NOT_SEARCHED:
        raise InvalidInput(f"a folder named `{folder.name}` is taken for a secret or passed over; choose another name")
    return folder.resolve()


def _inside(install: Install, folder: Path, file_path: str) -> Path:
    if not (file := install.guard.path(str(folder / file_path), "anywhere")).is_relative_to(folder):
        raise Forbidden(f"{file_path} is a link that leads out of the skill's folder")
    return file


def _writing(install: Install, summary: str, profile: str, folder: Path, file_path: str, content: str) -> PlannedChange:
    if file_path == _MAIN:
        name, _ = _front_matter(content)
        taken = (each for each in skills_of(install.profile(profile)) if each.name == name)
        if any((install.profile(profile).folder / "skills" / each.folder).resolve() != folder for each in taken):
            raise Conflict(f"the front matter names `{name}`, which is another skill's name")
    return PlannedChange(summary, profile, [edit_of(_inside(install, folder, file_path), content.encode())])


def _removals(install: Install, folder: Path) -> list[Write]:
    """Plan the removal of a skill's files, SKILL.md first. A copy writes it last, so Hermes never sees half a skill."""
    files = [file for file, is_denied in install.guard.walk(folder) if not is_denied and not file.is_symlink()]
    if others := [
        file
        for file in files
        if file.name == _MAIN and file.parent != folder and file.relative_to(folder).parts[0] not in _FOLDERS
    ]:
        raise Conflict(f"{folder} holds another skill, {others[0].parent.name}")
    if len(files) > _MAX_FILES or sum(file.stat().st_size for file in files) > MAX_WRITTEN_BYTES:
        raise TooLarge(f"{folder} is past the limit of {_MAX_FILES} files and {MAX_WRITTEN_BYTES >> 20} MiB")
    if (folder / _MAIN).is_symlink():
        raise Conflict(f"{folder / _MAIN} is a link")
    files.sort(key=lambda file: file != folder / _MAIN)
    return [edit_of(file, None, MAX_WRITTEN_BYTES).changed(top=folder.parent) for file in files]


def _front_matter(content: str) -> tuple[str, str]:
    """Validate a SKILL.md, and return its name and description."""
    parts = re.fullmatch(r"\ufeff?---\s*?\n(.*?)\n---[ \t\r]*\n(.*)", content, re.DOTALL)
    if parts is None or not parts[2].strip():
        raise InvalidInput("SKILL.md needs front matter between two lines of ---, and instructions after it")
    try:
        fields = Yaml().load("\n" + parts[1])
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"the front matter of SKILL.md: {error}") from None
    name, description = (fields.get(key) if isinstance(fields, dict) else None for key in ("name", "description"))
    if not (isinstance(name, str) and name and isinstance(description, str) and description):
        raise InvalidInput("the front matter of SKILL.md needs `name` and `description`, as text")
    if len(description) > _MAX_DESCRIPTION or len(content) > _MAX_CHARACTERS:
        raise TooLarge(f"Hermes takes {_MAX_DESCRIPTION:,} characters in a description, and {_MAX_CHARACTERS:,} in all")
    return name, description.strip()
