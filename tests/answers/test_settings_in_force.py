from stockade_auditd.evidence.evidence import Evidence
from stockade_auditd.evidence.settings import EvidenceSettings
from stockade_services.home import Home
from tests.auditd.logbook import caller, open_logbook
from tests.evidence.story import DAY, END, NOON, START, good_day, platform


async def test_an_assessment_names_each_setting_that_held_in_its_window(tmp_path):
    async with open_logbook(tmp_path / "home") as logbook:
        await logbook.add(
            *good_day().values(),
            platform("storage.configured", "store", NOON - 20 * DAY, tls=True, cipher="long gone"),
            platform("gateway.configured", "gateway", NOON, bind="0.0.0.0", tls=False),
            platform("gateway.configured", "gateway", NOON + DAY, bind="0.0.0.0", tls=True),
        )
        evidence = Evidence(logbook.auditd, EvidenceSettings.load(Home(tmp_path)))
        document = await evidence.assessment(caller(), START, END)
    assert document["configuration"]["gateway"]["tls"] is True
    assert document["in_force"]["gateway"] == [{"tls": True}, {"tls": False}]
    assert document["in_force"]["storage"] == [{"cipher": "AES-256-GCM", "tls": True}]
