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


def test_a_rescan_reads_only_what_changed_and_drops_what_is_gone(shelf):
    files = {"guide.md": GUIDE, "src/app.py": "def parseConfigFile(): ...", "old.txt": "walrus", "same.txt": "same"}
    assert counts(shelf.add(files)) == [4, 0, 0, 0]
    assert [shelf.places(each) for each in ("backup", "parse config", "walrus")] == [
        ["guide.md:16"],
        ["src/app.py:1"],
        ["old.txt:1"],
    ]
    report = shelf.add({"guide.md": GUIDE.replace("nightly", "weekly!"), "old.txt": None, "same.txt": "same"})
    assert (counts(report), report["passages"]) == ([0, 1, 1, 2], 2)
    assert [shelf.places(each) for each in ("nightly", "weekly", "walrus")] == [[], ["guide.md:16"], []]
    shelf.hub.keryx("knowledge", "remove", shelf.folder / "src", "--project", shelf.desk.project)
    assert [shelf.places(each) for each in ("parse", "weekly")] == [[], ["guide.md:16"]]


@pytest.mark.needs("chromium")
def test_pdf_docx_and_html_are_read_and_a_bad_file_stops_nothing(shelf):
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
    report = shelf.add(good | bad | {"picture.png": b"\x89PNG\0stoat"})
    assert sorted(path.rpartition("/")[2] for path in report["problems"]) == sorted(bad)
    assert [shelf.places(each) for each in ("badger", "voles", "stoat")] == [["b.docx:1"], ["c.html:1"], []]
    assert [
        [(hit["page"], hit["converted"]) for hit in shelf.ask("search", query=each)["hits"]]
        for each in ("otter", "heron")
    ] == [[(1, True)], [(2, True)]]
    assert len(shelf.add({"cut.pdf": pdf})["problems"]) == len(bad) - 1


def test_secrets_links_and_ignored_files_are_left_out(shelf, tmp_path):
    names = (".env", "deploy/id_rsa", ".ssh/config", "api_token.json", "build/a.txt", "sub/x.log", "node_modules/a.js")
    key = "-----BEGIN PRIVATE KEY-----\n" + "QUJD" * 16 + "\n-----END PRIVATE KEY-----\n"
    files = {
        ".gitignore": "build/\n*.log",
        "sub/.gitignore": "!kept.log",
        "sub/kept.log": f"{key}\nwombat sk-{'a1' * 15}",
    }
    write_files(shelf.folder, dict.fromkeys(names, "wombat") | files)
    (shelf.folder / "link.txt").symlink_to(write_files(tmp_path / "outside", {"a": "wombat"}) / "a")
    os.mkfifo(shelf.folder / "pipe.txt")
    assert shelf.add()["secret"] == 4
    (hit,) = shelf.ask("search", query="wombat")["hits"]
    assert (hit["source"], hit["last_line"]) == (str(shelf.folder / "sub/kept.log"), 5)
    assert shelf.places("QUJD" * 15) == shelf.places("a1" * 15) == []
    for folder in (shelf.folder / ".ssh", shelf.hub.home):
        assert "secret path" in shelf.hub.keryx("knowledge", "add", folder).stderr


def test_line_ends_and_a_byte_order_mark_change_nothing(shelf):
    shelf.add({"a.md": GUIDE, "b.md": "\ufeff" + GUIDE.replace("\n", "\r\n"), "c.md": GUIDE.replace("\n", "\r")})
    hits = shelf.ask("search", query="nightly")["hits"]
    assert len(hits) == 3 and {(each["line"], each["text"]) for each in hits} == {
        (16, "## Backups\n\nBackups run nightly.")
    }


def test_watch_follows_the_folder(shelf):
    write_files(shelf.folder, {"a.txt": "lynx"})
    command = [KERYX, "knowledge", "add", shelf.folder, "--watch", "--project", shelf.desk.project]
    with subprocess.Popen(command, env=shelf.hub.env) as watcher:
        try:
            until(lambda: shelf.places("lynx") == ["a.txt:1"])
            write_files(shelf.folder, {"a.txt": None, "b.txt": "\nlynx"})
            until(lambda: shelf.places("lynx") == ["b.txt:2"])
        finally:
            watcher.terminate()


@pytest.mark.needs("chromium")
def test_a_pdf_with_a_table_and_tightly_set_words_keeps_its_words_and_pages(shelf):
    table = "<table width=500>" + "<tr><td>a<td>b<td>c<td>d" * 8 + "</table>"
    words = "".join(f"<span style='margin-right: 3px'>{each}</span>" for each in ("Herons", "wade", "slowly"))
    with chromium() as browser:  # as from TeX, no character stands between the words
        (page := browser.new_page()).set_content(f"<p>Otters<div style='break-before: page'>{table}<p>{words}</div>")
        shelf.add({"a.pdf": page.pdf()})
    assert [hit["page"] for hit in shelf.ask("search", query="wade")["hits"]] == [2]


def test_what_the_repository_above_the_folder_ignores_is_left_out(shelf):
    rules = {".gitignore": "/docs/private/\n", ".git/info/exclude": "mine.md\n", ".git/HEAD": ""}
    write_files(shelf.folder, rules | dict.fromkeys(["docs/private/a.md", "docs/mine.md", "docs/kept.md"], "wombat"))
    shelf.folder /= "docs"
    shelf.add()
    assert [hit["source"] for hit in shelf.ask("search", query="wombat")["hits"]] == [str(shelf.folder / "kept.md")]
