import pytest

from check_platform import find_unmet_requirement


@pytest.mark.parametrize("platform", [((3, 15), "Linux", "x86_64", ""), ((3, 15), "Darwin", "arm64", "14.1")])
def test_find_unmet_requirement_accepts_supported_platform(platform):
    assert find_unmet_requirement(*platform) is None


@pytest.mark.parametrize(
    ("platform", "expected_text"),
    [
        (((3, 14), "Linux", "x86_64", ""), "Python 3.15"),
        (((3, 16), "Linux", "x86_64", ""), "Python 3.15"),
        (((3, 15), "Darwin", "x86_64", "15.0"), "Apple silicon"),
        (((3, 15), "Darwin", "arm64", "13.6"), "macOS 14"),
    ],
)
def test_find_unmet_requirement_describes_unsupported_platform_in_one_line(platform, expected_text):
    requirement = find_unmet_requirement(*platform)
    assert expected_text in requirement
    assert "\n" not in requirement
