from pathlib import Path

from support import ROOT

from ubp_platform.defs.exact_command import prepare_home


def test_the_top_level_dagster_yaml_is_used_unless_the_user_has_their_own():
    used = prepare_home(Path("workspace")) / "dagster.yaml"
    assert used.read_text().endswith((ROOT / "dagster.yaml").read_text())
    Path("dagster.yaml").write_text("telemetry: {enabled: false}")
    assert (prepare_home(Path("workspace")) / "dagster.yaml").read_text().endswith("{enabled: false}")
    used.write_text("# edited in place")
    assert (prepare_home(Path("workspace")) / "dagster.yaml").read_text() == "# edited in place"
