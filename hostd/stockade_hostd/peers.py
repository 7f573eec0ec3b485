"""The clients of netd and snapshotd. The generated types of asyncio stubs exist only for the type checker."""

from typing import TYPE_CHECKING, TypeAlias

from stockade_protos.net.v1 import net_pb2_grpc
from stockade_protos.snapshot.v1 import store_pb2_grpc

if TYPE_CHECKING:
    Netd: TypeAlias = net_pb2_grpc.NetServiceAsyncStub
    Snapshotd: TypeAlias = store_pb2_grpc.StoreServiceAsyncStub
else:
    Netd, Snapshotd = net_pb2_grpc.NetServiceStub, store_pb2_grpc.StoreServiceStub
