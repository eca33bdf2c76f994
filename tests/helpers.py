import json
import os
import subprocess
import sys
from pathlib import Path

import networkx as nx
from oracles import canonical

import manymaps

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("MANYMAPS_SHARED", ROOT.parent / "shared"))
COMMAND = [sys.executable, "-P", "-m", "manymaps"]


def run(study, out, **options):
    return manymaps.run(study, out, **{"in_process": True, "progress": False, **options})


def cli(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, **{"capture_output": True, "text": True, "timeout": 300, **options}
    )


def write_study(study, path):
    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(toml, value)) + "]"
        return json.dumps(value, ensure_ascii=False)

    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in study.items()), "utf-8")
    return path


def write_graph(graph, path):
    path.write_text(json.dumps(nx.adjacency_data(graph)))
    return str(path)


def grid(rows, columns, population=lambda node: 1):
    """Nodes count from 0, row by row."""
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(rows, columns), ordering="sorted")
    nx.set_node_attributes(graph, {node: population(node) for node in graph}, "population")
    return graph


def fingerprint(results, view="assignments", where="true"):
    """Equal for two stores if and only if the view has the same rows."""
    query = f"SELECT count(*), sum(hash(t))::VARCHAR FROM {view} t WHERE {where}"
    rows, digest = results.sql(query).iloc[0]
    assert rows
    return rows, digest


def graph_study(graph, folder, state=None, **ensemble):
    """A study of one ensemble, "e", on a networkx graph."""
    state = {
        "file": write_graph(graph, folder / "graph.json"),
        "population": "population",
        **(state or {}),
    }
    return {
        "states": {"S": state},
        "ensembles": {"e": {"state": "S", "chains": 1, "seed": 1, **ensemble}},
    }


def sampled_plans(results, where="true"):
    """The plans of a graph whose nodes count from 0, as canonical tuples in chain order."""
    rows = results.sql(
        f"SELECT district FROM assignments WHERE {where} ORDER BY ensemble, chain, step, unit::INT"
    )
    units = next(iter(results.manifest.states.values())).units
    return [canonical(plan) for plan in rows["district"].to_numpy().reshape(-1, units).tolist()]
