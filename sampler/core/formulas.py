"""Evaluates a study's rules, goals and energy as a chain runs, measuring only redrawn districts."""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.overlaps import (
    Overlaps,
    Regions,
    core_retention,
    empty_overlaps,
    place_district,
)
from manymaps.sampler.core.partition import Partition, write_runs
from manymaps.sampler.core.program import run_program
from manymaps.sampler.core.sums import Scratch, Terms, district_sums, empty_scratch, empty_sums
from manymaps.sampler.core.totals import MISSING, add_term, total_value

CURRENT, OLD_OVERLAPS, OLD = range(3)  # how much of a district's part is out of date


class Formulas(NamedTuple):
    """Plan expressions, compiled into one program for a district and one for the plan.

    The registers begin with a district's sums, then the overlaps' measures, then core retention.
    An aggregate takes a register of each district, and fills a register of the plan.
    """

    terms: Terms
    scale: Array  # by sum: its fixed point
    regions: Regions
    registers: Array  # as they begin, with the constants in place
    district_code: Array
    aggregates: Array  # [aggregate, (from, to)]
    totals: int  # so many aggregates are totals; the rest take the largest
    plan_code: Array


class Values(NamedTuple):
    """The state of `Formulas` for the present plan."""

    registers: Array
    terms: Array  # [aggregate, district], and two more columns that hold old terms
    totals: Array
    overlaps: Overlaps
    age: Array  # by district: CURRENT, OLD_OVERLAPS or OLD
    waiting: Array  # the districts that are not CURRENT, as a list; its length is the last entry
    sums: Array
    scratch: Scratch
    runs: Array


def empty_values(formulas: Formulas, plan: Partition) -> Values:
    """Values for a plan, which the first `evaluate` will compute."""
    districts = len(plan.first_run)
    totals = np.zeros((formulas.totals, 3), np.int64)
    totals[:, MISSING] = districts
    return Values(
        registers=formulas.registers.copy(),
        terms=np.full((len(formulas.aggregates), districts + 2), np.nan),
        totals=totals,
        overlaps=empty_overlaps(formulas.regions, districts),
        age=np.full(districts, OLD, np.uint8),
        waiting=np.arange(districts + 1, dtype=np.uint32),
        sums=empty_sums(formulas.terms, 1)[0],
        scratch=empty_scratch(formulas.terms),
        runs=np.empty(2 * len(plan.district), np.int32),
    )


@kernel
def outdate(values: Values, district: int, age: int) -> None:
    """Note that a district has changed, for the next `evaluate`."""
    if values.age[district] == CURRENT:
        values.waiting[values.waiting[-1]] = district
        values.waiting[-1] += u64(1)
    values.age[district] = max(values.age[district], age)


@kernel
def set_term(
    formulas: Formulas, values: Values, aggregate: int, district: int, term: float
) -> None:
    """Give a district another term in an aggregate."""
    if aggregate < formulas.totals:
        add_term(values.totals[aggregate], values.terms[aggregate, district], -1)
        add_term(values.totals[aggregate], term, 1)
    values.terms[aggregate, district] = term


@kernel
def evaluate(formulas: Formulas, values: Values, plan: Partition) -> None:
    """Bring the plan's registers up to date. Only the districts that changed are measured."""
    for i in range(values.waiting[-1]):
        _measure(formulas, values, plan, u32(values.waiting[i]))
    values.waiting[-1] = 0
    combine(formulas, values)


@kernel
def combine(formulas: Formulas, values: Values) -> None:
    """Fill the plan's registers from the districts' terms and overlaps."""
    registers, aggregates = values.registers, formulas.aggregates
    measures, register = values.overlaps.measures, len(formulas.scale)
    for column in range(len(measures)):
        for measure in range(3):
            registers[register + 3 * column + measure] = measures[column, measure]
    if formulas.regions.cores:
        registers[register + 3 * len(measures)] = core_retention(formulas.regions, values.overlaps)
    for aggregate in range(len(aggregates)):
        if aggregate < formulas.totals:
            registers[aggregates[aggregate, 1]] = total_value(values.totals[aggregate])
        else:
            largest = -np.inf
            for district in range(len(values.age)):
                term = values.terms[aggregate, district]
                largest = term if term > largest else largest
            registers[aggregates[aggregate, 1]] = largest if largest > -np.inf else np.nan
    run_program(formulas.plan_code, registers)


@kernel
def _measure(formulas: Formulas, values: Values, plan: Partition, district: int) -> None:
    runs = values.runs[: write_runs(plan, district, values.runs, u64(0))]
    place_district(formulas.regions, values.overlaps, district, runs)
    if values.age[district] == OLD and len(formulas.aggregates):
        district_sums(formulas.terms, runs, values.scratch, values.sums)
        set_sums(formulas, values, district, values.sums)
    values.age[district] = CURRENT


@kernel
def set_sums(formulas: Formulas, values: Values, district: int, sums: Array) -> None:
    """Give a district the terms that follow from these sums."""
    for column in range(len(formulas.scale)):
        values.registers[column] = sums[column] / formulas.scale[column]
    run_program(formulas.district_code, values.registers)
    for aggregate in range(len(formulas.aggregates)):
        term = values.registers[formulas.aggregates[aggregate, 0]]
        set_term(formulas, values, aggregate, district, term)
