from tests.evidence.story import DAY, NOON, assessment, good_day, open_install, platform


async def test_an_assessment_names_each_setting_that_held_in_its_window(tmp_path):
    async with open_install(tmp_path / "home") as logbook:
        await logbook.live(
            *good_day().values(),
            platform("storage.configured", "store", NOON - 20 * DAY, tls=True, cipher="long gone"),
            platform("gateway.configured", "gateway", NOON, bind="0.0.0.0", tls=False),
            platform("gateway.configured", "gateway", NOON + DAY, bind="0.0.0.0", tls=True),
        )
        document = await assessment(logbook)
    assert document["configuration"]["gateway"]["tls"] is True
    assert document["in_force"]["gateway"] == [{"tls": True}, {"tls": False}]
    assert document["in_force"]["storage"] == [{"cipher": "AES-256-GCM", "tls": True}]
