"""Sizes on real guests."""

from contextlib import ExitStack

PROBE = (
    "nproc; awk '/MemTotal/ {print int($2 / 1024)}' /proc/meminfo; df -m --output=size / | tail -1; cat mark"
)


def test_a_sized_sandbox_has_its_size_in_the_guest_in_its_copies_and_in_the_log(stack, shared_sandbox):
    def check(sandbox):
        cpu, memory, disk, mark = sandbox.exec(PROBE).check().stdout.split()
        assert (cpu, mark) == ("2", "kept") and 640 < int(memory) <= 768 and 200 < int(disk) <= 300
        created = stack.wait_for_event("sandbox.created", resource=sandbox.id)
        assert [created["details"][name] for name in ("vcpus", "memory_mib", "disk_mib")] == [2, 768, 300]
        assert created["image"]["generation"] == shared_sandbox.info.generation
        return created["details"]["bake"]

    with ExitStack() as held:
        client = stack.client
        sized = held.enter_context(client.sandboxes.create(cpu=2, memory_mb=768, disk_mb=300))
        sized.files.write("mark", "kept")
        bake = check(sized)
        with client.sandboxes.create(cpu=2, memory_mb=768, disk_mb=300) as second:
            assert stack.wait_for_event("sandbox.created", resource=second.id)["details"]["bake"] == bake
        check(held.enter_context(sized.fork()[0]))
        snapshot = sized.snapshot()
        held.callback(client.snapshots.delete, snapshot.id)
        check(held.enter_context(client.sandboxes.create(from_snapshot=snapshot.id)))
        history = sized.metrics()
        assert history[-1].memory_bytes > 0 and history[-1].cpu_ms >= history[0].cpu_ms > 0
        sized.hibernate()
        assert sized.metrics() == [] and sized.refresh().status == "hibernated"
        check(sized)
