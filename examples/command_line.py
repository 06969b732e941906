"""What the examples' command lines share."""

import argparse
import contextlib
import sys


def whole_number(least, most=None):
    def parse(text):
        if not text.isdecimal() or int(text) < least or (most and int(text) > most):
            bounds = f"from {least} to {most}" if most else f"of at least {least}"
            raise argparse.ArgumentTypeError(f"expected a whole number {bounds}, not {text!r}")
        return int(text)

    return parse


@contextlib.contextmanager
def executor_at(address):
    if address is None:
        yield None
        return
    try:
        from distributed import Client

        client = Client(address, timeout=10)
    except ImportError:
        sys.exit("error: --scheduler needs Dask: pip install 'fxforms[dask]'")
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot reach a Dask scheduler at {address}: {error}")
    with client:
        yield client.get_executor()
