"""The tests of the chains' laws would fail if any factor of an acceptance ratio were dropped.

A copy of the source has a switch at each factor, so that one compilation serves for them all.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

import manymaps

MERGE, CYCLE = "methods/merge_split.py", "methods/cycle_walk/visit.py"
ACCEPTANCE, LADDER = "target/acceptance.py", "target/tempering.py"
BOTH = ("merge-split", "cycle-walk")
OLD_WEIGHT = "_draw(target, space, tail, wanted, draw(key, 4), budget)[1]"
TOO_LARGE = "hierarchy.units[hierarchy.region[0, tail]] > old_largest"
BETA_GAP = "(targets[high].beta - targets[low].beta)"
# Each factor's file, its text there, what stands for it when it is dropped, and cases that have it.
FACTORS = {
    "c'": (MERGE, "new_weight * total", "1.0 * total", ["plain", "all"]),
    "W / W'": (MERGE, "(total - chance + new_chance)", "total", ["plain", "all"]),
    "c": (MERGE, OLD_WEIGHT, "0.0", ["plain", "all"]),
    "the chance that the link's region is opened": (MERGE, TOO_LARGE, "False", ["zone"]),
    "the old tree's limit": (MERGE, "0.0 if is_linked else old_largest", "ANY_SIZE", ["zone"]),
    "merge-split's guess": (MERGE, "(new_loss - loss)", "0.0", ["gamma", "all"]),
    "S / S'": (CYCLE, "math.log(cut.ratio)", "0.0", ["county", "all"]),  # 1 without a hierarchy
    "Q / Q'": (CYCLE, "math.log(chance / new_chance)", "0.0", ["plain", "all"]),
    "the Cycle Walk's guess": (CYCLE, "(new_loss - loss)", "0.0", ["gamma", "all"]),
    "the energy, from sums": (CYCLE, "(present - proposed)", "0.0", ["energy", "perimeter", "all"]),
    "the energy, from the plan": (ACCEPTANCE, "(before - energy(ruled))", "0.0", ["splits"]),
    "the determinants": (ACCEPTANCE, "target.gamma * surprise", "0.0", ["gamma", "all"]),
    "the swap's ratio": (LADDER, BETA_GAP, "0.0", ["tempering", "all, tempered"]),
}
STEPS = {"the old tree's limit": 150_000}  # its effect is small
SCRIPT = """
import json, pathlib, sys
import numpy as np
from exact_laws import fit, small_study
from oracles import canonical
import manymaps
from manymaps.sampler.core.changes import whole_plans

for number, method, case, steps in json.loads(sys.argv[1]):
    chain = manymaps.Chain(small_study(pathlib.Path.cwd(), method, case))
    spec, order = chain._spec, np.argsort(chain._setup.state.graph.unit.astype(int))
    spec.method.target = spec.method.target._replace(dropped=number)
    sample = []
    for end, changes, *_ in spec.segments(0, spec.start(0), steps):
        plans = whole_plans(changes, len(sample) + 1, end.stored)
        sample += [canonical(plan[order].tolist()) for plan in plans]
    print(fit(sample, case))
"""


def replace_once(path, old, new):
    text = path.read_text("utf-8")
    assert text.count(old) == 1, f"{path.name} does not have {old!r} just once"
    path.write_text(text.replace(old, new), "utf-8")


@pytest.mark.long
def test_a_chain_without_a_factor_does_not_follow_its_target(tmp_path):
    copy = shutil.copytree(Path(manymaps.__file__).parent, tmp_path / "manymaps") / "sampler"
    replace_once(copy / "target/target.py", "units than this\n", "\n    dropped: int = 0\n")
    runs = {("nothing", method, "all"): 0 for method in BOTH}
    runs |= {("nothing", method, case): 0 for method in BOTH for case in ("zone", "splits")}
    for number, (name, (file, text, without, cases)) in enumerate(FACTORS.items(), 1):
        target = "targets[0]" if file == LADDER else "target"
        switch = f"({without} if {target}.dropped == {number} else {text})"
        replace_once(copy / file, text, switch)
        for method in {MERGE: BOTH[:1], CYCLE: BOTH[1:]}.get(file, BOTH):
            runs |= {(name, method, case): number for case in cases}
    jobs = [
        (number, method, case, 2_000 if "temper" in case else STEPS.get(name, 20_000))
        for (name, method, case), number in runs.items()
    ]
    paths = os.pathsep.join(map(str, (tmp_path, ROOT / "tests")))
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, json.dumps(jobs)],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": paths, "NUMBA_CACHE_DIR": str(tmp_path / "kernels")},
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert done.returncode == 0, done.stderr
    found = dict(zip(runs, map(float, done.stdout.split()), strict=True))
    print(found)
    assert [run for run, p in found.items() if (p > 1e-3) != (run[0] == "nothing")] == []
