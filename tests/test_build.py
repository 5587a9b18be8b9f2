"""The choice of a compiler, and the wheel's tag. `.ci/run installs` tries real installs."""

import pytest
from packaging import tags

import hatch_build


@pytest.fixture
def hook(tmp_path):
    return hatch_build.KernelHook(str(tmp_path), {}, None, None, str(tmp_path), "wheel")


@pytest.mark.parametrize(
    ("cc", "is_on_the_index", "fetched"),
    [("cc", True, False), ("false", True, True), ("no-such-compiler", True, True), ("false", False, False)],
)
def test_zig_is_required_only_where_it_is_needed_and_can_be_had(hook, monkeypatch, cc, is_on_the_index, fetched):
    monkeypatch.setenv("CC", cc)
    monkeypatch.setattr(hatch_build, "zig_compiler", lambda: None)
    monkeypatch.setattr(hatch_build, "can_fetch", lambda requirement: is_on_the_index)
    assert hook.dependencies() == [hatch_build.ZIG] * fetched


def test_with_no_compiler_an_old_kernel_is_not_shipped(tmp_path):
    (tmp_path / "kernel-baseline.so").touch()
    assert hatch_build.build(tmp_path, None) == list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("machine", ["arm64", "x86_64"])
def test_pip_accepts_the_tag_of_a_wheel_built_on_a_mac(monkeypatch, machine):
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr("sysconfig.get_platform", lambda: "macosx-14.6-universal2")
    assert hatch_build.platform_tag() in set(tags.mac_platforms((14, 6), machine))
    assert ("avx2" in hatch_build.variants()) == (machine == "x86_64")


def test_an_unknown_platform_is_refused(hook, monkeypatch):
    monkeypatch.setenv("NCJAX_PLATFORM", "linux")
    with pytest.raises(ValueError, match="win_amd64"):
        hook.dependencies()
