import io
import os
import subprocess
import zipfile

import pytest

from tests.support.browser import chromium
from tests.support.machine import KERYX, until, write_files

GUIDE = "# Guide\n\n" + "Some filler about nothing.\n" * 12 + "\n## Backups\n\nBackups run nightly.\n"


def docx(text):
    types = "http://schemas.openxmlformats.org/package/2006/content-types"
    words = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("[Content_Types].xml", f'<Types xmlns="{types}"/>')
        body = f"<w:body><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:body>"
        archive.writestr("word/document.xml", f'<w:document xmlns:w="{words}">{body}</w:document>')
    return file.getvalue()


def counts(report):
    return [report[name] for name in ("added", "updated", "removed", "unchanged")]


def test_a_rescan_reads_only_what_changed_and_drops_what_is_gone(shared):
    files = {"guide.md": GUIDE, "src/app.py": "def parseConfigFile(): ...", "old.txt": "walrus", "same.txt": "same"}
    assert counts(shared.add(files)) == [4, 0, 0, 0]
    assert [shared.places(each) for each in ("backup", "parse config", "walrus")] == [
        ["guide.md:16"],
        ["src/app.py:1"],
        ["old.txt:1"],
    ]
    report = shared.add({"guide.md": GUIDE.replace("nightly", "weekly!"), "old.txt": None, "same.txt": "same"})
    assert (counts(report), report["passages"]) == ([0, 1, 1, 2], 2)
    assert [shared.places(each) for each in ("nightly", "weekly", "walrus")] == [[], ["guide.md:16"], []]
    shared.hub.keryx("knowledge", "remove", shared.folder / "src", "--project", shared.desk.project)
    assert [shared.places(each) for each in ("parse", "weekly")] == [[], ["guide.md:16"]]


@pytest.mark.needs("chromium")
def test_pdf_docx_and_html_are_read_and_a_bad_file_stops_nothing(shared):
    with chromium() as browser:
        (page := browser.new_page()).set_content("<p>Otters hold hands.<p style='break-before: page'>Herons wade.")
        pdf = page.pdf()
    good = {"a.pdf": pdf, "b.docx": docx("Badgers dig."), "c.html": "<script>stoat()</script><h1>Voles hide</h1>"}
    bad = {
        "cut.pdf": pdf[:300],
        "not.docx": "plain",
        "latin.txt": "café".encode("latin-1"),
        "wide.md": "x".encode("utf-16"),
    }
    report = shared.add(good | bad | {"picture.png": b"\x89PNG\0stoat"})
    assert sorted(path.rpartition("/")[2] for path in report["problems"]) == sorted(bad)
    assert [shared.places(each) for each in ("badger", "voles", "stoat")] == [["b.docx:1"], ["c.html:1"], []]
    assert [
        [(hit["page"], hit["converted"]) for hit in shared.ask("search", query=each)["hits"]]
        for each in ("otter", "heron")
    ] == [[(1, True)], [(2, True)]]
    assert len(shared.add({"cut.pdf": pdf})["problems"]) == len(bad) - 1


def test_secrets_links_and_ignored_files_are_left_out(shared, tmp_path):
    names = (".env", "deploy/id_rsa", ".ssh/config", "api_token.json", "build/a.txt", "sub/x.log", "node_modules/a.js")
    key = "-----BEGIN PRIVATE KEY-----\n" + "QUJD" * 16 + "\n-----END PRIVATE KEY-----\n"
    files = {
        ".gitignore": "build/\n*.log",
        "sub/.gitignore": "!kept.log",
        "sub/kept.log": f"{key}\nwombat sk-{'a1' * 15}",
    }
    write_files(shared.folder, dict.fromkeys(names, "wombat") | files)
    (shared.folder / "link.txt").symlink_to(write_files(tmp_path / "outside", {"a": "wombat"}) / "a")
    os.mkfifo(shared.folder / "pipe.txt")
    assert shared.add()["secret"] == 4
    (hit,) = shared.ask("search", query="wombat")["hits"]
    assert (hit["source"], hit["last_line"]) == (str(shared.folder / "sub/kept.log"), 5)
    assert shared.places("QUJD" * 15) == shared.places("a1" * 15) == []
    for folder in (shared.folder / ".ssh", shared.hub.home):
        assert "secret path" in shared.hub.keryx("knowledge", "add", folder).stderr


def test_line_ends_and_a_byte_order_mark_change_nothing(shared):
    shared.add({"a.md": GUIDE, "b.md": "\ufeff" + GUIDE.replace("\n", "\r\n"), "c.md": GUIDE.replace("\n", "\r")})
    hits = shared.ask("search", query="nightly")["hits"]
    assert len(hits) == 3 and {(each["line"], each["text"]) for each in hits} == {
        (16, "## Backups\n\nBackups run nightly.")
    }


def test_watch_follows_the_folder(shared):
    write_files(shared.folder, {"a.txt": "lynx"})
    command = [KERYX, "knowledge", "add", shared.folder, "--watch", "--project", shared.desk.project]
    with subprocess.Popen(command, env=shared.hub.env) as watcher:
        try:
            until(lambda: shared.places("lynx") == ["a.txt:1"])
            write_files(shared.folder, {"a.txt": None, "b.txt": "\nlynx"})
            until(lambda: shared.places("lynx") == ["b.txt:2"])
        finally:
            watcher.terminate()


@pytest.mark.needs("chromium")
def test_a_pdf_with_a_table_and_tightly_set_words_keeps_its_words_and_pages(shared):
    table = "<table width=500>" + "<tr><td>a<td>b<td>c<td>d" * 8 + "</table>"
    words = "".join(f"<span style='margin-right: 3px'>{each}</span>" for each in ("Herons", "wade", "slowly"))
    with chromium() as browser:  # as from TeX, no character stands between the words
        (page := browser.new_page()).set_content(f"<p>Otters<div style='break-before: page'>{table}<p>{words}</div>")
        shared.add({"a.pdf": page.pdf()})
    assert [hit["page"] for hit in shared.ask("search", query="wade")["hits"]] == [2]


def test_what_the_repository_above_the_folder_ignores_is_left_out(shared):
    rules = {".gitignore": "/docs/private/\n", ".git/info/exclude": "mine.md\n", ".git/HEAD": ""}
    write_files(shared.folder, rules | dict.fromkeys(["docs/private/a.md", "docs/mine.md", "docs/kept.md"], "wombat"))
    shared.folder /= "docs"
    shared.add()
    assert [hit["source"] for hit in shared.ask("search", query="wombat")["hits"]] == [str(shared.folder / "kept.md")]
