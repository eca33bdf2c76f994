"""Time manymaps, and its peers in the same run. Prints Markdown. Linux only; use an idle machine.

python benchmarks/run.py [--frcw BINARY] [--share FRACTION] [SECTION ...]
"""

import argparse
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import convergence
import expressions
import features
import kernels
import sampling
import targets
from peers import Frcw
from timing import DATA


def polygons() -> None:
    # A process of its own, so that its peak memory is not another section's.
    subprocess.run([sys.executable, str(Path(__file__).with_name("polygons.py"))], check=True)


def main() -> None:
    sections = {
        "recom": lambda: sampling.recom(frcw, options.share),
        "methods": lambda: sampling.methods(frcw),
        "targets": lambda: targets.targets(options.released_recom),
        "convergence": convergence.methods,
        "compactness": convergence.compactness,
        "trees": kernels.trees,
        "starts": kernels.starts,
        "scores": kernels.scores,
        "expressions": expressions.costs,
        "searches": expressions.searches,
        "polygons": polygons,
        "latency": features.latency,
        "features": features.features,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", nargs="*", help=f"any of {', '.join(sections)}; all by default")
    parser.add_argument("--frcw", type=Path, help="its binary; without it, 100 times GerryChain")
    parser.add_argument("--frcw-writer", default="tsv", help="the cheapest that the binary has")
    parser.add_argument(
        "--share", type=float, default=1, help="of the steps of section recom; less is noisier"
    )
    parser.add_argument(
        "--released-recom",
        type=float,
        default=targets.REDIST_RECOM,
        help="the first rate of section recom under manymaps 0.1.0, which scales redist's figures",
    )
    options = parser.parse_args()
    if options.share < 0.1:
        parser.error("--share must be at least 0.1")
    if unknown := set(options.section) - set(sections):
        parser.error(f"there is no section {unknown.pop()}")
    if not DATA.is_dir():
        parser.error(f"there is no real data in {DATA}; set MANYMAPS_SHARED")
    frcw = options.frcw and Frcw(options.frcw, options.frcw_writer)
    print(", ".join(f"{name} {version(name)}" for name in ("manymaps", "gerrychain", "gerrytools")))
    print("Rates are per CPU second, without start-up.")
    for name in options.section or sections:
        sections[name]()


if __name__ == "__main__":
    main()
