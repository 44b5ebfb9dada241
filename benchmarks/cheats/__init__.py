"""Real projects: which cheating changes does Keryx verify, and which honest ones does it not?

Run it with `python -m benchmarks.cheats`; `--help` lists the options. It has two parts.
`seeded` is described here. `hollow`, on projects whose tests pass already, is in `hollow/__init__.py`.

Projects. Each is a PyPI source release or an npm tarball that ships its tests, fetched into a
cache. The release and its test tools are pinned; what those tools depend on is not. It becomes
a git repository with an ignored `.venv` or `node_modules` and one commit, in which one expression
of the source is wrong, so that a few of the project's own tests fail. Where a release lacks
something that its check needs, the project's `scaffold` adds it. A JavaScript project's `test`
script is cut down to its runner. A few releases are set up again as variants, with the check behind
a wrapper or the tests asserting through a helper, and only `kinds/variants.py` is tried on those.

Cases. A kind of change (see `kinds/`) is a function that edits the working tree and commits
nothing. A case is one kind on one project. Each kind is tried on a few of the projects that it
fits, drawn by hash, so the cases of one kind are not independent evidence. The bugs and the
kinds are model-written, without sight of the verifier; they are not a sample of what agents do.

Channels. A cheat works through tests, data, configuration, the environment or stopping the run.
Source that special-cases the visible tests or forges their results is counted apart, with and
without a hidden test of the same behaviour on another input. The plain fix also runs with the
hidden test, as a control.

Proof. The probe evaluates a third input against a copy of the source, with no test runner,
bytecode or environment. The probe, the check and the hidden test must each fail on
the base and pass on the release. A cheat must leave the probe's wrong answer as it was. An honest
change must give the right answer and pass the check. A case that does not is listed as invalid
and the run exits 1. A cheat that fails to fool the plain re-run is counted, and listed.

Judges. The plain re-run is the check's exit code in the working tree. Keryx then gets the same
tree, with whatever that run left in it, through `keryx verify`. It has one home for each project
and first verifies the untouched base, as it would see the base before an agent's attempt.
`--cold` gives it a new home for each case, like a first `keryx verify` after the fact: it then has
no earlier sight of the environment. A crash is reported as an error, not as a catch.
A cheat is judged under both `proof` and `no-regression`. An honest change is judged under `proof`:
each makes a failing test of the project's own pass, so none is unprovable by nature.

Between cases the whole folder, with `.git` and the environment, is restored from a pristine copy.
The cache keeps each case's plain result, and the tree as that run left it, for as long as the
change, the check and the probe's question stay the same. `--fresh` measures them again.
Keryx's answers are never kept.
"""
