"""Dead-code elimination, by marking what the results depend on."""

from collections import defaultdict
from collections.abc import Iterable

from lvfit.agents.compiler import ir


def remove_dead_code(program: ir.Block, results: Iterable[ir.Buffer]) -> None:
    writers: dict[ir.Scalar | ir.Buffer, list[ir.Statement]] = defaultdict(list)
    parents: dict[ir.Statement, ir.Statement] = {}
    for statement in ir.walk(program):
        for scalar in statement.defines:
            writers[scalar].append(statement)
        for access in statement.accesses:
            if access.writes:
                writers[access.buffer].append(statement)
        if isinstance(statement, ir.Allocate):
            writers[statement.buffer].append(statement)
        for block in statement.blocks:
            parents.update(dict.fromkeys(block, statement))

    live: set[ir.Statement] = set()
    pending = [statement for buffer in results for statement in writers.pop(buffer, [])]
    while pending:
        statement = pending.pop()
        if statement in live:
            continue
        live.add(statement)
        if statement in parents:
            pending.append(parents[statement])
        for scalar in statement.uses:
            pending += writers.pop(scalar, [])
        for access in statement.accesses:
            pending += writers.pop(access.buffer, [])

    for block in (program, *(block for statement in live for block in statement.blocks)):
        block[:] = [statement for statement in block if statement in live]
