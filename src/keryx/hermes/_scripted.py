"""A profile that points Hermes at a scripted model, with nothing of the user's."""

import json
from pathlib import Path

from keryx.hermes._lending import Lending
from keryx.hermes._profile import Profile
from keryx.logins import direct_loan


def scripted_lending(folder: Path, base_url: str) -> Lending:
    """Write the profile into `folder`. `base_url` ends in /v1, as in http://127.0.0.1:8099/v1."""
    endpoint = {"provider": "custom", "base_url": base_url, "api_key": "dummy"}
    config = {
        "model": endpoint | {"default": "scripted", "context_length": 128_000},
        "model_catalog": {"enabled": False},
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        "agent": {"api_max_retries": 1, "environment_probe": False},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.yaml").write_text(json.dumps(config))
    return Lending(Profile(folder, folder), {}, direct_loan(base_url))
