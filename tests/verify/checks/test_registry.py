import subprocess
import sys

import pytest

from keryx.verify.checks.registry import KINDS
from keryx.verify.requirements import NamedChecks, Requirements

STORED = [
    '{"hidden":false,"network":false,"timeout_seconds":600.0,"kind":"command","run":"make","report":null,"files":{}}',
    '{"hidden":false,"network":false,"timeout_seconds":30.0,"kind":"http","url":"http://localhost/","start":null,"status":200,"contains":null}',
    '{"hidden":false,"network":false,"timeout_seconds":60.0,"kind":"browser","url":"http://localhost/","start":null,"steps":[],"expect":"a","hosts":[],"step_seconds":10.0}',
    '{"hidden":false,"network":false,"timeout_seconds":600.0,"kind":"plugin","name":"p.f","arguments":{}}',
    '{"hidden":false,"kind":"file","path":"a","min_bytes":0,"max_bytes":null,"sha256":null,"contains":null}',
    '{"hidden":false,"kind":"artifact","name":"a","path":"a","min_bytes":1}',
    '{"hidden":false,"kind":"paths","only":["a"]}',
    '{"hidden":false,"kind":"forbidden","commands":["rm"]}',
    '{"hidden":false,"kind":"review","by":"person","question":null}',
]


@pytest.mark.parametrize("stored", STORED)
def test_a_check_keeps_the_json_that_stored_digests_were_made_from(stored):
    assert Requirements.model_validate_json(f'{{"checks": [{stored}]}}').checks[0].model_dump_json() == stored


def test_named_checks_keep_their_digest():
    named = NamedChecks.model_validate_json(f'{{"workspace": "/w", "checks": [{",".join(STORED)}]}}')
    assert named.digest == "7baee4302c41b0beb5b607e9ba7ae21e79ea90fe2b7270290ce05311f11b5741"


@pytest.mark.parametrize("kind", KINDS.values())
def test_a_kind_implements_its_base_class_and_describes_itself(kind):
    assert not kind.__abstractmethods__
    assert kind.__doc__


def test_the_records_load_without_the_verifier():
    code = "import sys, keryx.verify.requirements; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    slow = {"tree_sitter", "sqlalchemy", "cryptography", "playwright", "keryx.sandbox.launch", "keryx.verify.run"}
    assert not slow.intersection(loaded)
