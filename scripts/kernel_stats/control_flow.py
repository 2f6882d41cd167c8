"""The control-flow graph of machine code, with a node for each instruction, and its natural loops."""

from collections import defaultdict
from collections.abc import Iterable

from .disassembly import Program

Loop = frozenset[int]
"""The indices of a loop's instructions. They need not be adjacent, nor start at the loop's header."""


class ControlFlow:
    def __init__(self, program: Program) -> None:
        self.successors: dict[int, list[int]] = defaultdict(list)
        self.predecessors: dict[int, list[int]] = defaultdict(list)
        for index, instruction in enumerate(program.instructions):
            if instruction.falls_through:
                self.add_edge(index, index + 1)
            if instruction.jumps_to is not None:
                self.add_edge(index, program.labels[instruction.jumps_to])

    def add_edge(self, source: int, target: int) -> None:
        self.successors[source].append(target)
        self.predecessors[target].append(source)

    def loops(self) -> list[Loop]:
        """Every loop, in the order of the code."""
        reachable = closure([0], self.successors)
        bodies = [
            frozenset(closure(latches, self.predecessors, boundary=header) & reachable)
            for header, latches in self.back_edges().items()
        ]
        return sorted(bodies, key=min)

    def leads_to(self, first: Loop, second: Loop) -> bool:
        """Whether execution can go on from one loop to another."""
        return second <= closure(first, self.successors)

    def back_edges(self) -> dict[int, list[int]]:
        """For each loop's header, the instructions that return to it, by a depth-first search."""
        latches = defaultdict(list)
        visited = {0}
        # The current path, in order, and the successors that are left to visit from each of its nodes.
        path = {0: iter(self.successors[0])}
        while path:
            node = next(reversed(path))
            successor = next(path[node], None)
            if successor is None:
                del path[node]
            elif successor in path:
                latches[successor].append(node)
            elif successor not in visited:
                visited.add(successor)
                path[successor] = iter(self.successors[successor])
        return latches


def closure(starts: Iterable[int], edges: dict[int, list[int]], boundary: int | None = None) -> set[int]:
    """The nodes that `edges` lead to from `starts`, which are included, without going on from `boundary`."""
    reached = set()
    pending = list(starts)
    while pending:
        node = pending.pop()
        if node not in reached:
            reached.add(node)
            if node != boundary:
                pending.extend(edges[node])
    return reached
