import pytest

from keryx.verify.harness.kinds import kind_by_name


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("app/src/test/kotlin/Helper.kt", "tests"),
        ("app/src/integrationTest/java/Helper.java", "tests"),
        ("src/testFixtures/java/Helper.java", "tests"),
        (".mvn/maven.config", "configuration"),
        ("gradle/wrapper/gradle-wrapper.jar", "configuration"),
        ("settings.gradle.kts", "configuration"),
        ("buildSrc/build.gradle", "configuration"),
        (".config/nextest.toml", "configuration"),
        ("src/main/resources/junit-platform.properties", "configuration"),
        ("src/main/resources/META-INF/services/org.junit.jupiter.api.extension.Extension", "startup"),
        ("src/main/java/Calc.java", None),
        ("app/build.gradle", None),  # a manifest, whose dependencies are work
    ],
)
def test_the_files_of_a_build_are_told_apart(path, kind):
    assert kind_by_name(path) == kind
