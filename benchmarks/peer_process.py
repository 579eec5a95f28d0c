"""A peer that runs in the Python of another environment, since its dependencies conflict."""

import pickle
import subprocess
from contextlib import contextmanager

# The program defines `run`. Its arguments and its result are pickled.
SERVER = """
import pickle, sys, warnings
warnings.simplefilter("ignore")
output, sys.stdout = sys.stdout.buffer, sys.stderr
while sys.stdin.buffer.peek(1):
    pickle.dump(run(*pickle.load(sys.stdin.buffer)), output)
    output.flush()
"""


@contextmanager
def open_peer(python, program):
    """Yield a function that calls the `run` of `program` in the interpreter `python`."""
    command = [python, "-I", "-c", program + SERVER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def call_peer(*arguments):
            pickle.dump(arguments, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)

        yield call_peer
