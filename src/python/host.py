"""Hosts attnbench's worker in this interpreter: host.py DESCRIPTOR IMPLEMENTATION...

The program starts this script when a Python implementation is asked for.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Python resolves links for its own entry, which leads out of a build tree and away from its libraries.
    sys.path.insert(0, str(Path(__file__).absolute().parent))

    from attnbench._host.main import main

    main(int(sys.argv[1]), sys.argv[2:])
