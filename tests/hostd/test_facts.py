"""Encryption is reported only where it is seen or attested. The devices here are made-up sysfs entries."""

from pathlib import Path

import pytest

from stockade_hostd.host import facts
from stockade_hostd.settings import HostdSettings
from stockade_services.config import ConfigError
from stockade_services.home import Home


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
    assert facts.disk_encryption(Path("/proc"), None).status == "unknown"


@pytest.mark.parametrize(("encrypted", "status"), [("true", "attested"), ("false", "unknown")])
def test_an_attestation_is_recorded_in_full(tmp_path, encrypted, status):
    claim = f'{{ encrypted = {encrypted}, by = "Head of operations", date = 2026-01-05, how = "Asked" }}'
    Home(tmp_path).config_file.write_text(f"[hostd]\ndisk_encryption_attestation = {claim}")
    settings = HostdSettings.load(Home(tmp_path))
    found = facts.disk_encryption(Path("/proc"), settings.disk_encryption_attestation)
    assert (found.status, found.attestation["by"], found.attestation["date"]) == (
        status,
        "Head of operations",
        "2026-01-05",
    )


def test_free_text_is_no_attestation(tmp_path):
    setting = 'disk_encryption_attestation = "No. These disks are NOT encrypted."'
    Home(tmp_path).config_file.write_text(f"[hostd]\n{setting}")
    with pytest.raises(ConfigError, match="encrypted = true, by ="):
        HostdSettings.load(Home(tmp_path))
