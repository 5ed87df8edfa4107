"""Which of a run's buffers are in use at the same time, by backward dataflow analysis."""

from collections import defaultdict

from lvfit.agents.compiler import ir

Buffers = frozenset[ir.Buffer]


class Liveness:
    """Two buffers are in each other's `conflicts` if one is written while the other is needed.

    A copy alone is no conflict, since both of its buffers then hold the same (Chaitin 1982).
    `at_allocation` has the buffers that are needed at each `Allocate`.
    """

    def __init__(self, program: ir.Block) -> None:
        self.conflicts: dict[ir.Buffer, set[ir.Buffer]] = defaultdict(set)
        self.at_allocation: dict[ir.Allocate, Buffers] = {}
        self._before(program, frozenset())

    def _note_write(self, written: ir.Buffer, needed: Buffers) -> None:
        for other in needed - {written}:
            self.conflicts[written].add(other)
            self.conflicts[other].add(written)

    def _before(self, block: ir.Block, live: Buffers) -> Buffers:
        """The buffers needed before a block, given those needed after it."""
        for statement in reversed(block):
            match statement:
                case ir.Allocate():
                    live -= {statement.buffer}
                    self.at_allocation[statement] = live
                case ir.Copy(target=target, source=source):
                    self._note_write(target, live - {source})
                    live = live - {target} | {source}
                case ir.If():
                    live |= self._before(statement.body, live)
                case ir.While():
                    live = self._before_loop(statement, live)
                case ir.Load() | ir.Parallel():
                    accesses = [
                        a for a in ir.accesses_within(statement) if a.buffer.scope == "block"
                    ]
                    live |= {access.buffer for access in accesses if not access.writes}
                    written = frozenset(access.buffer for access in accesses if access.writes)
                    for buffer in written:
                        self._note_write(buffer, live | written)
        return live

    def _before_loop(self, loop: ir.While, after: Buffers) -> Buffers:
        at_top: Buffers = frozenset()
        while True:
            widened = self._before(loop.test, after | self._before(loop.body, at_top))
            if widened == at_top:
                return at_top
            at_top = widened
