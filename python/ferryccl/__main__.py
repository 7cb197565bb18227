"""`python -m ferryccl build` compiles the PyTorch shim ahead of its first use."""

import argparse
import sys


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m ferryccl")
    commands = parser.add_subparsers(required=True, dest="command")
    commands.add_parser("build", help="compile the shim for this torch, and print where it is")
    parser.parse_args()
    try:
        from ferryccl import _build

        print(_build.ensure_built())
        if _build.torch_has_xpu():
            print(_build.ensure_launcher_built())
    except (ImportError, RuntimeError) as error:
        print(f"ferry: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
