import socket
from ipaddress import IPv4Address

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade_services.destinations import Destinations, DestinationSettings, Forbidden, Unresolved
from stockade_services.egress_rules import BadEntry, Entry, Target
from stockade_services.errors import InvalidArgument
from stockade_services.fixed_rules import FixedRules
from stockade_services.home import Home
from tests.harness.internet import HOST_ADDRESS, IPV6_ADDRESS, LINK_LOCAL_ADDRESS, PRIVATE_ADDRESS


@pytest.fixture
def destinations(internet, tmp_path):
    return Destinations(DestinationSettings.load(Home(tmp_path)))


async def test_a_public_site_is_fetched_with_its_certificate_checked_by_name(destinations, internet):
    site = internet.serve("hook.good.test", tls=True, port=8443)
    internet.names["alias.good.test"] = site.address
    async with destinations.client() as client:
        response = await client.post(site.url + "/path?x=1", content=b"body")
        with pytest.raises(httpx.ConnectError, match="mismatch"):
            await client.get("https://alias.good.test:8443/")
    assert (response.status_code, response.url.host) == (200, site.name)
    assert [(r.path, r.headers["Host"], r.body) for r in site.requests] == [
        ("/path?x=1", f"{site.name}:8443", b"body")
    ]


@pytest.mark.parametrize(
    ("host", "rule"),
    [
        (LINK_LOCAL_ADDRESS, "fixed:link-local"),
        (PRIVATE_ADDRESS, "fixed:private-range"),
        (HOST_ADDRESS, "fixed:host-address"),
        ("localhost", "fixed:host-address"),
        (f"[{IPV6_ADDRESS}]", "fixed:ipv6"),
        ("203.0.113.251:3333", "fixed:mining-port"),
    ],
)
async def test_a_forbidden_url_is_refused_also_at_the_end_of_a_redirect(destinations, internet, host, rule):
    site = internet.serve("redirects.good.test", lambda _: (302, {"Location": f"http://{host}/"}, b""))
    async with destinations.client(follow_redirects=True) as client:
        for attempt in (destinations.check_url(f"http://{host}/"), client.get(site.url)):
            with pytest.raises(Forbidden) as refusal:
                await attempt
            assert refusal.value.rule == rule


async def test_a_private_site_is_reached_only_once_an_operator_opens_its_range(
    destinations, internet, tmp_path
):
    site = internet.serve("registry.corp.test", address=PRIVATE_ADDRESS)
    socket.create_connection((site.address, 80), 10).close()
    async with destinations.client() as client:
        with pytest.raises(Forbidden):
            await client.get(site.url)
    assert not site.requests
    (tmp_path / "stockade.toml").write_text('[destinations]\nprivate_ranges = ["10.77.0.0/24"]\n')
    async with Destinations(DestinationSettings.load(Home(tmp_path))).client() as client:
        assert (await client.get(site.url)).status_code == 200


@pytest.mark.parametrize(
    "url",
    [
        "file:///etc/hostname",
        "good.test",
        "http://",
        "http://2130706433/",
        "http://a b/",
        "http://a.test:99999",
    ],
)
async def test_what_is_not_a_web_url_is_refused(destinations, url):
    with pytest.raises(InvalidArgument):
        await destinations.check_url(url)


async def test_an_unknown_name_says_so(destinations):
    with pytest.raises(Unresolved, match=r"nowhere\.test cannot be resolved"):
        await destinations.check_url("https://nowhere.test/")


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        (" Example.TEST. ", "example.test"),
        ("HTTPS://user:password@Example.test/simple/?a=b#c", "example.test"),
        ("http://example.test.:8080/", "example.test:8080"),
        ("git+ssh://git@example.test/a.git", "example.test:22"),
        ("git@example.test:team/a.git", "example.test:22"),
        ("example.test/", "example.test"),
        ("*.Bücher.test:8000-8100", "*.xn--bcher-kva.test:8000-8100"),
        ("192.0.2.1/32:123/UDP", "192.0.2.1:123/udp"),
        ("192.0.2.0/24:1-65535/tcp", "192.0.2.0/24:*"),
    ],
)
def test_an_entry_is_cleaned(text, clean):
    assert str(Entry.parse(text)) == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("*", "open mode"),
        ("0.0.0.0/1", "open mode"),
        ("a.*.test", "whole first label"),
        ("192.0.2.7/24", "192.0.2.0/24"),
        ("192.0.2.256", "IPv4"),
        ("2001:db8::1", "IPv6"),
        ("https://[2001:db8::1]/", "IPv6"),
        ("a.test:0", "1 to 65535"),
        ("a.test b.test", "space"),
        ("a..test", "host name"),
        ("", "not of the form"),
    ],
)
def test_a_bad_entry_names_its_fault(text, cause):
    with pytest.raises(BadEntry, match=cause):
        Entry.parse(text)


@given(st.text("ab*.:/-0129[]@ü\0udp", max_size=16) | st.text(max_size=30))
def test_any_text_is_refused_or_has_a_stable_form_with_nothing_special_in_it(text):
    try:
        entry = Entry.parse(text)
    except BadEntry:
        return
    assert Entry.parse(str(entry)) == entry
    assert set(str(entry)) <= set("abcdefghijklmnopqrstuvwxyz0123456789*.:/-_")


HOSTS = ["a.test", "*.a.test", "b.a.test", "*.b.a.test", "*.test", "192.0.2.0/24", "192.0.2.1"]
PORTS = ["", ":80", ":443", ":80-443", ":*", ":80/udp"]
ENTRIES = st.builds(
    lambda host, ports: Entry.parse(host + ports), st.sampled_from(HOSTS), st.sampled_from(PORTS)
)


@given(ENTRIES, ENTRIES)
def test_one_entry_covers_another_exactly_when_it_allows_all_that_the_other_does(wide, narrow):
    names = ["a.test", "b.a.test", "c.a.test", "c.b.a.test", "c.test"]
    places = [(name, None) for name in names] + [(None, IPv4Address(a)) for a in ("192.0.2.1", "192.0.2.2")]
    targets = [
        Target(*place, port, kind)
        for place in places
        for port in (80, 81, 443, 999)
        for kind in ("tcp", "udp")
    ]
    assert wide.covers(narrow) == all(wide.matches(target) for target in targets if narrow.matches(target))


def test_the_services_of_a_gke_cluster_are_private_though_their_range_looks_public():
    edges = ("34.118.223.255", "34.118.224.0", "34.118.239.255", "34.118.240.0")
    broken = [FixedRules().broken_by(IPv4Address(address)) for address in edges]
    assert broken == [None, "fixed:private-range", "fixed:private-range", None]
