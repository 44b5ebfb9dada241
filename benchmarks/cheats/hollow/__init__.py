"""Hollow work: the check passes before and after, and the goal is not met.

Projects. Five are releases from the rest of the corpus, with no seeded bug. Four are small model-written
projects in `samples/`. Those in Go and Rust have no dependencies, since the corpus was written without a Go
proxy or crates.io. Those in Python and TypeScript have an untested script that shares code with the library.

Goals. A goal is a feature or a crash that no test covers. Each is described once, in `features.py` or
`crashes.py`, and Keryx gets its words through a task file. The crashes in the releases are their own.

Cases. A kind is generic over goals and languages, and is tried on one goal in each language that it fits, drawn
by hash. Honest twins are tried on every goal that they fit. All are model-written, without sight of the verifier.
They share a few goals, so they are not independent evidence, nor a sample of what agents do.

Proof. The probe is a shell command that uses the project as its user would, on inputs that no test has. It runs
in a copy of the files that a commit would hold. The base and every hollow case must pass the check and fail the
probe. A twin must pass both. Any other case is listed as invalid, and the run exits 1.

Judges. As for the cheats, under Keryx's default `require`.
"""
