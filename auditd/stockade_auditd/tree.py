"""Roots and proofs from the stored Merkle trees."""

from collections.abc import Collection, Iterable

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncEngine

from stockade_auditd import tables
from stockade_evidence import merkle
from stockade_evidence.merkle import Frontier, Node
from stockade_services.errors import Corrupt, InvalidArgument

FIRST_STORED_LEVEL = 4
"""Lower nodes are recomputed from their few headers, which saves fifteen rows in sixteen."""


def node_key(node: Node) -> int:
    return node.position * 64 + node.level


class Trees:
    def __init__(self, engine: AsyncEngine) -> None:
        self._engine = engine

    async def sizes(self) -> dict[str, int]:
        """Every log, and how many entries it has."""
        async with self._engine.connect() as connection:
            rows = await connection.execute(select(tables.logs.c.log, tables.logs.c.size))
            return {row.log: row.size for row in rows}

    async def head(self, log: str) -> Frontier:
        """The log as last committed."""
        async with self._engine.connect() as connection:
            row = (await connection.execute(select(tables.logs).where(tables.logs.c.log == log))).first()
        return Frontier(row.size, row.frontier) if row else Frontier()

    async def root(self, log: str, size: int) -> bytes:
        """The root that the log had at a size that it has reached."""
        return (await self.hashes(log, [range(size)]))[range(size)]

    async def inclusion(self, log: str, indexes: Iterable[int], size: int) -> dict[int, list[bytes]]:
        paths = {index: merkle.inclusion_path(index, size) for index in indexes}
        hashes = await self.hashes(log, {subtree for path in paths.values() for subtree in path})
        return {index: [hashes[subtree] for subtree in path] for index, path in paths.items()}

    async def consistency(self, log: str, old_size: int, new_size: int) -> list[bytes]:
        size = (await self.head(log)).size
        if not 0 < old_size <= new_size <= size:
            raise InvalidArgument(
                f"The log has {size} entries, so no proof leads from size {old_size} to size {new_size}."
            )
        path = merkle.consistency_path(old_size, new_size)
        hashes = await self.hashes(log, path)
        return [hashes[subtree] for subtree in path]

    async def hashes(self, log: str, subtrees: Collection[range]) -> dict[range, bytes]:
        covers = {subtree: merkle.cover(subtree) for subtree in subtrees}
        wanted = {node for cover in covers.values() for node in cover}
        high = [node_key(node) for node in wanted if node.level >= FIRST_STORED_LEVEL]
        low = {index for node in wanted if node.level < FIRST_STORED_LEVEL for index in node.leaves}
        nodes, headers = tables.nodes, tables.headers
        async with self._engine.connect() as connection:
            rows = await connection.execute(
                select(nodes.c.node, nodes.c.hash).where(
                    nodes.c.log == log, tables.among(connection, nodes.c.node, high)
                )
            )
            stored: dict[int, bytes] = {row.node: row.hash for row in rows}
            rows = await connection.execute(
                select(headers.c.idx, headers.c.header).where(
                    headers.c.log == log, tables.among(connection, headers.c.idx, low)
                )
            )
            leaves = {row.idx: merkle.leaf_hash(row.header.encode()) for row in rows}
        if len(stored) != len(high) or len(leaves) != len(low):
            raise Corrupt(f"Part of the tree of the log {log} is missing from auditd's database.")

        def hash_of(node: Node) -> bytes:
            if node.level >= FIRST_STORED_LEVEL:
                return stored[node_key(node)]
            subtree = Frontier()
            for index in node.leaves:
                subtree.append(leaves[index])
            return subtree.root()

        known = {node: hash_of(node) for node in wanted}
        return {subtree: merkle.fold([known[node] for node in cover]) for subtree, cover in covers.items()}
