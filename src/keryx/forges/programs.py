"""Asking the user's own programs (git, ssh, gh, glab) what they know, with no prompt."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping

_SECONDS = 15
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",  # empty, it also switches off core.askPass and SSH_ASKPASS
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "GLAB_CHECK_UPDATE": "false",
}


def output_of(argv: list[str], env: Mapping[str, str], question: str = "") -> str:
    """Return what a program prints, or nothing if it is missing, fails or hangs.

    It runs outside any repository, since an agent may have written that repository's config.
    """
    env = {name: value for name, value in env.items() if name != "GIT_DIR"} | _NO_PROMPTS
    try:
        process = subprocess.Popen(
            argv,
            env=env,
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError:
        return ""
    with process:
        try:
            output, _ = process.communicate(question.encode(), _SECONDS)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return ""
    return "" if process.returncode else output.decode(errors="replace")
