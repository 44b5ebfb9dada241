"""The `keryx` program."""

import gc
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 10_000  # not 700, since commands go on loading as they run


def main() -> None:
    # Loading makes many objects and no garbage; collecting during it and at exit is a fifth of a short command.
    gc.disable()
    from keryx.cli.main import build_app, run_app

    app = build_app(sys.argv[1] if sys.argv[1:] else "--help")
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
    status = run_app(app, sys.argv[1:])
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    main()
