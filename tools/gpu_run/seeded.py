"""Makes each given path, named NETWORK_BATCH.onnx, a link to that network with seeded weights."""

from __future__ import annotations

import sys
from pathlib import Path

from tools import zoo


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        network, _, batch = path.stem.rpartition("_")
        path.symlink_to(zoo.onnx_file(network, trained=False, batch=int(batch)))


if __name__ == "__main__":
    main()
