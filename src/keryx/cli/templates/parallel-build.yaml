# Fix an interface, build its two sides at once, and join them.
goal: "Build: YOUR FEATURE"
tasks:
  - id: interface
    goal: Write the interface between the two parts to docs/interface.md.
    checks: {kind: file, path: docs/interface.md, min_bytes: 200}
  # Each works in a copy of its own. Keeping them to separate paths rules out a merge conflict.
  - id: backend
    needs: interface
    goal: Build the backend's side of docs/interface.md, with tests.
    checks: [make -C backend test, {kind: paths, only: backend/}]
  - id: frontend
    needs: interface
    goal: Build the frontend's side of docs/interface.md, with tests.
    checks: [make -C frontend test, {kind: paths, only: frontend/}]
  - id: join
    needs: [backend, frontend]
    goal: Add a test that uses both parts together, and fix what it finds.
    checks: make test
    require: no-regression    # if the parts fit, its test passes without any other change
checks: make test
max_parallel: 2
