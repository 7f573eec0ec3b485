"""From the SDK's create to the first command's result, over the bare VMM."""

import grpc

from stockade_deploy.bench.bare import bare_vmm
from stockade_deploy.bench.figure import Bench, Figure, Series, Target, alternate, ratio
from stockade_deploy.bench.user import Stages, create_to_first_answer
from stockade_deploy.bench.watching import settle
from stockade_protos.host.v1.host_pb2 import DropPreparedRequest
from stockade_protos.host.v1.host_pb2_grpc import HostServiceStub


def measure(bench: Bench) -> Figure:
    stages, unprepared_stages = Stages(), Stages()
    with bare_vmm(bench) as bare, grpc.insecure_channel(bench.home.address("hostd")) as channel:

        def unprepared(series: Series) -> None:
            settle(bench)
            try:
                HostServiceStub(channel).DropPrepared(DropPreparedRequest(), timeout=60)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.UNIMPLEMENTED:  # Such a release prepares none.
                    raise
            settle(bench)
            create_to_first_answer(bench, series, unprepared_stages)

        def through_services(series: Series) -> None:
            settle(bench)
            create_to_first_answer(bench, series, stages)

        def baseline(series: Series) -> None:
            settle(bench)
            with bare.guest(series):
                pass

        ours, theirs = alternate(bench.rounds, through_services, baseline)
        cold, cold_baseline = alternate(bench.share(4), unprepared, baseline)
    values = {
        "stockade_ms": ours.summary(),
        "bare_ms": theirs.summary(),
        "ratio": ratio(ours.median, theirs.median),
        "added_ms": round(ours.median - theirs.median, 1),
        "tail_ratio": ratio(ours.percentile(99), ours.median),
        "first_instruction_ms": stages.to_first_instruction(bench),
        "stage_ms": stages.medians(),
        "unprepared_ms": cold.summary(),
        "unprepared_ratio": ratio(cold.median, cold_baseline.median),
        "unprepared_first_instruction_ms": unprepared_stages.to_first_instruction(bench),
        "unprepared_stage_ms": unprepared_stages.medians(),
    }
    return Figure(values, [Target("ratio", 1), Target("first_instruction_ms", 15), Target("tail_ratio", 1.5)])
