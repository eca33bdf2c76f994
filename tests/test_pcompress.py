"""Importing pcompress files, which the tests write for themselves."""

import lzma

import pytest
from helpers import graph_study, grid

import manymaps
from manymaps import InputError

# Three plans of a path of six units, byte by byte. A plan lists, district after district, the units
# that have joined it. FFFE and a byte move on so many districts, and FFFF ends the plan.
FIRST = "0000 0001 FFFE01 0002 0003 FFFE01 0004 0005 FFFF"
THREE_PLANS = f"{FIRST}  FFFE02 0003 FFFF  FFFF"


def imported(folder, data, units=6):
    """The plans of a file with these bytes, in order, on a path of units."""
    (folder / "plans.chain").write_bytes(data)
    study = {"states": graph_study(grid(1, units), folder)["states"]}
    results = manymaps.import_plans(study, folder / "plans.chain", folder / "out", name="theirs")
    rows = results.sql("SELECT district FROM assignments ORDER BY step, unit::INT")
    return rows["district"].to_numpy().reshape(-1, units).tolist()


def packed(text):
    return lzma.compress(bytes.fromhex(text), preset=0)


def test_a_file_gives_its_plans_and_its_repeats(tmp_path):
    first, second = [1, 1, 2, 2, 3, 3], [1, 1, 2, 3, 3, 3]
    assert imported(tmp_path, packed(THREE_PLANS)) == [first, second, second]


@pytest.mark.parametrize("chunk_bytes", [1, 7, 1 << 22])
def test_plans_may_straddle_chunks_and_batches(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr("manymaps.store.formats.ensemble_files.CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr("manymaps.store.formats.ensemble_files.BATCH_CELLS", 600)
    borders = [(100, 200), (100, 290), (254, 290), (254, 290), (3, 255), (256, 257), (1, 299)]
    plans = [[1 + (unit >= a) + (unit >= b) for unit in range(300)] for a, b in borders]
    text = ""
    for before, plan in zip([[0] * 300, *plans], plans, strict=False):
        for district in (1, 2, 3):
            joined = [unit for unit in range(300) if plan[unit] == district != before[unit]]
            text += "".join(f"{unit:04X}" for unit in joined)
            text += "FFFE01" if district < 3 else "FFFF"
    assert imported(tmp_path, packed(text), 300) == plans


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (packed(f"{FIRST} 0006 FFFF"), "a plan of more than 6 units, and the state has 6"),
        (packed("0000 0001 FFFE01 0002 0003 0004 FFFF"), "a plan of 5 units, and the state has 6"),
        (packed(f"{FIRST} FFFE03 0005 FFFF"), "plan 2 of plans.chain has other districts"),
        (packed(f"{FIRST} 00"), "ends in the middle of a plan"),
        (packed(f"{FIRST} FFFE"), "ends in the middle of a plan"),
        (packed(f"{FIRST} FFFE01 0001"), "ends in the middle of a plan"),
        (packed(f"{FIRST} 0002"), "ends in the middle of a plan"),
        (packed(THREE_PLANS)[:-20], "plans.chain cannot be read"),
        (bytes.fromhex(THREE_PLANS), "plans.chain cannot be read"),
        (packed(""), "must hold plans"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_file_is_refused_and_stores_nothing(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path, data)
    assert not list(tmp_path.glob("out/**/*.parquet"))
