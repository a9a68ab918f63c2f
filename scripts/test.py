"""Set up and run the tests. Any arguments go to pytest."""

import sys

from bootstrap import install, run

if __name__ == "__main__":
    install("dev")
    run("pytest", "-n", "2", *sys.argv[1:])
