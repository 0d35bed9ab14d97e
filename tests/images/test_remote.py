"""Remote images. Made-up hosts go only to the parser, and all that is dialled is a mock."""

import asyncio
from urllib.parse import quote

import pytest

from stoker.cli.settings import Settings
from stoker.core.errors import SettingsError, UnreadableImageError
from stoker.core.media_hosts import MediaHosts
from stoker.runtime import image_fetcher
from stoker.runtime.image_fetcher import allowed_url, fetch_images
from tests.images.host import PICTURE, ImageHost

HOSTS = MediaHosts(["Images.example.", "files.example:9000", "[0:0::1]:81", "bücher.example"])


def fetch(host, *paths):
    results = asyncio.run(
        fetch_images([host.url + each for each in paths], MediaHosts([host.name]))
    )
    return [each if isinstance(each, bytes) else str(each) for each in results]


@pytest.mark.parametrize(
    "url",
    [
        "https://images.example/a.png?b=c@d",
        " HTTP://IMAGES.example./a b.png",
        "https://images.example:443/",
        "http://files.example:9000/",
        "http://[::1]:81/",
        "https://bücher.example/",
        "https://xn--bcher-kva.example/",
    ],
)
def test_a_listed_host_is_known_however_it_is_spelt(url):
    assert allowed_url(url, HOSTS).scheme in ("http", "https")


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("https://other.example/images.example", "at other.example,.*--allowed-media-domains"),
        ("https://images.example.other.example/", "at images.example.other.example,"),
        ("https://sub.images.example/", "at sub.images.example,"),
        ("https://images.example@other.example/", "at other.example,"),
        ("https://images.example\\@other.example/", "at other.example,"),
        ("https://other.example#@images.example/", "at other.example,"),
        ("https://images.example:8443/", "at images.example:8443,"),
        ("http://images.example:0/", "at images.example:0,"),
        ("http://files.example/", "at files.example,"),
        ("https://user:secret@images.example/", "password"),
        ("https://images.example:99999/", "not valid"),
        ("https://images.example%2eother.example/", "not valid"),
        ("https:images.example", "not valid"),
        ("ftp://images.example/", "not valid"),
    ],
)
def test_any_other_is_refused(url, words):
    with pytest.raises(UnreadableImageError, match=words) as refusal:
        allowed_url(url, HOSTS)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("entry", ["*", "*.example", "https://images.example", "a/b", "a:70000"])
def test_the_setting_takes_only_hosts(entry):
    with pytest.raises(SettingsError, match="--allowed-media-domains: give a host alone"):
        Settings.load(allowed_media_domains=[entry])


def test_a_redirect_within_the_list_is_followed_with_no_cookie_proxy_or_login(
    host, tmp_path, monkeypatch
):
    (tmp_path / "netrc").write_text("default login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with ImageHost() as proxy:
        monkeypatch.setenv("http_proxy", f"http://me:secret@{proxy.name}")
        monkeypatch.setenv("no_proxy", "")
        assert fetch(host, "/redirect?picture") == [PICTURE]
    assert not proxy.asked
    assert {*map(str.lower, host.asked[-1])} == {"host", "accept", "accept-encoding", "user-agent"}


def test_a_redirect_elsewhere_is_not_followed(host, tmp_path):
    with ImageHost() as other:
        [refusal] = fetch(host, f"/redirect?{quote(other.url)}/picture")
    assert f"redirects to a URL at {other.name}" in refusal
    assert not other.asked
    assert "not valid" in fetch(host, f"/redirect?{tmp_path.as_uri()}")[0]


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/missing", "answered 404"),
        ("/loop", "more than 5 times"),
        ("/hang-up", "connection failed"),
        ("/announced", "100,000 bytes"),
        ("/unannounced", "100,000 bytes"),
    ],
)
def test_a_fetch_that_fails_says_why(host, monkeypatch, path, words):
    monkeypatch.setattr(image_fetcher, "MOST_BYTES", 100_000)
    assert words in fetch(host, path)[0]


def test_the_bounds_are_for_all_of_a_requests_images(host, monkeypatch):
    monkeypatch.setattr(image_fetcher, "MOST_BYTES", 2 * len(PICTURE))
    assert fetch(host, *["/picture"] * 5).count(PICTURE) <= 2
    monkeypatch.setattr(image_fetcher, "MOST_SECONDS", 0.1)
    assert all("0.1 seconds" in each for each in fetch(host, *["/drip"] * 6))
