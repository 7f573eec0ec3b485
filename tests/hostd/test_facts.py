"""Encryption is reported only where it is seen or attested. The devices here are made-up sysfs entries."""

from pathlib import Path

from stockade_hostd.host import facts


def device(root, name, *below, uuid=None):
    (root / name / "slaves").mkdir(parents=True)
    for lower in below:
        (root / name / "slaves" / lower.name).symlink_to(lower)
    if uuid:
        (root / name / "dm").mkdir()
        (root / name / "dm/uuid").write_text(uuid)
    return root / name


def test_a_device_is_encrypted_only_if_every_path_down_is(tmp_path):
    plain = device(tmp_path, "sda")
    luks = device(tmp_path, "dm-0", plain, uuid="CRYPT-LUKS2-1234-root")
    assert facts.is_encrypted(device(tmp_path, "dm-1", luks, uuid="LVM-a"))
    assert not facts.is_encrypted(device(tmp_path, "dm-2", luks, plain, uuid="LVM-b"))
    assert not facts.is_encrypted(device(tmp_path, "dm-3", plain, uuid="CRYPT-VERITY-1234"))
    assert not facts.is_encrypted(plain)


def test_without_evidence_or_attestation_encryption_is_unknown():
    assert facts.disk_encryption(Path("/proc"), " ").status == "unknown"
    assert facts.disk_encryption(Path("/proc"), "By the provider.").status == "attested"
