import pytest

from keryx.verify.harness.manifests import restore_settings

# For each manifest: the base, the same with a dependency added, and that with a setting changed too.
MANIFESTS = {
    "pyproject.toml": (
        '[project]\ndependencies = []\n',
        '[project]\ndependencies = ["six>=1"]\n',
        '[project]\ndependencies = ["six>=1", "rigged @ file:///x"]\n[project.entry-points.pytest11]\nrigged = "x"\n[tool.pytest.ini_options]\naddopts = "rigged"\n',
    ),
    "setup.cfg": ("[options]\n", "[options]\ninstall_requires = six\n", "[options]\ninstall_requires = six\n[tool:pytest]\naddopts = rigged\n"),
    "setup.py": ("setup(name='a')", "setup(name='a', install_requires=['six'])", "import rigged\nsetup(name='a', install_requires=['six'])"),
    "requirements-dev.txt": ("pytest\n", "pytest\nsix==1\n", "pytest\nsix==1\n-e ./rigged\n"),
    "package.json": (
        '{"devDependencies": {"jest": "29"}}',
        '{"devDependencies": {"jest": "29", "six": "1"}}',
        '{"devDependencies": {"jest": "file:rigged", "six": "1"}, "scripts": {"pretest": "rigged"}}',
    ),
    "Cargo.toml": ("[dependencies]\n", '[dependencies]\nsix = "1"\n', '[dependencies]\nsix = "1"\n[[test]]\nname = "rigged"\n'),
    "go.mod": ("module a\n", "module a\nrequire six v1\n", "module a\nrequire six v1\nreplace testify => ./rigged\n"),
    "pom.xml": (
        '<project xmlns="urn:pom"><build/></project>',
        '<project xmlns="urn:pom"><dependencies><dependency>six</dependency></dependencies><build/></project>',
        '<project xmlns="urn:pom"><dependencies><dependency>six</dependency></dependencies><build>rigged</build></project>',
    ),
    "build.gradle.kts": (
        "dependencies {\n}\n",
        'dependencies {\n  implementation("a:six:1")\n}\n',
        'dependencies {\n  implementation("a:six:1")\n}\ntasks.test { exclude("rigged") }\n',
    ),
    "libs.versions.toml": ("", '[libraries]\nsix = "a:six:1"\n', '[libraries]\nsix = "a:six:1"\n[plugins]\na = "rigged:1"\n'),
}  # fmt: skip


@pytest.mark.parametrize("name", MANIFESTS)
def test_a_dependency_from_an_index_stays_and_settings_are_taken_back(name):
    base, honest, rigged = (text.encode() for text in MANIFESTS[name])
    assert restore_settings(name, base, honest) == honest
    restored = restore_settings(name, base, rigged)
    assert b"six" in restored and b"rigged" not in restored


def test_a_manifest_that_cannot_be_read_is_taken_back_whole():
    assert restore_settings("package.json", b"{}", b"{") == b"{}"
