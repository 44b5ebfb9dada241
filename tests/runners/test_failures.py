import pytest

from keryx.runners.failures import agent_exited, model_failed


@pytest.mark.parametrize(
    ("cause", "status", "kind"),
    [
        ("slow down", 429, "transient"),
        ("Error code: 503 - {}", None, "transient"),
        ("Connection error.", None, "transient"),
        ("Error code: 429 - insufficient_quota", None, "authority"),
        ("bad key", 401, "authority"),
        ("Invalid API key", None, "authority"),
        ("too many tokens", 400, "capability"),
        ("the tool `unauthorized_probe` has a bad schema: got status 500", 400, "capability"),
    ],
)
def test_a_models_error_is_classed_by_its_status_before_its_words(cause, status, kind):
    assert model_failed(cause, status).failure == kind


@pytest.mark.parametrize(
    ("status", "kind"), [(1, "semantic"), (75, "transient"), (77, "authority"), (127, "environment")]
)
def test_a_command_is_classed_by_its_exit_status_alone(status, kind):
    error = agent_exited(status, "HTTP 500, unauthorized; usage limit reached, try again in 3 hours")
    assert (error.failure, error.resets is not None) == (kind, status == 75)
