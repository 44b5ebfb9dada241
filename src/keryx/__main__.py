"""The `keryx` program."""

import gc
import sys


def main() -> None:
    # Loading makes many objects and no garbage; collecting during it and at exit is a fifth of a short command.
    gc.disable()
    from keryx.cli.main import build_app, run_app

    app = build_app(sys.argv[1] if sys.argv[1:] else "--help")
    gc.freeze()
    gc.enable()
    sys.exit(run_app(app, sys.argv[1:]))


if __name__ == "__main__":
    main()
