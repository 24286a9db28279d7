import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, ubp

from ubp_platform.config import Config
from ubp_platform.config.loader import load_config


def test_the_environment_beats_the_file_and_the_file_the_preset(monkeypatch):
    Path("ubp.toml").write_text('preset = "paper"\n[contrastive]\nlayers = 3\nwidth = 128\n')
    monkeypatch.setenv("UBP_CONTRASTIVE__LAYERS", "4")
    monkeypatch.setenv("UBP_STACK__WITHOUT_BLOCKS", '["behaviour_features"]')
    monkeypatch.setenv("UBP_REFIT", "true")
    config = load_config()
    assert (config.contrastive.layers, config.contrastive.width, config.contrastive.feed_forward) == (4, 128, 2048)
    assert config.refit and config.stack.without_blocks == ["behaviour_features"]


def test_data_replaces_the_source_in_the_file():
    source = load_config(ROOT / "ubp.toml", {"source": {"challenge": "/data"}}).source
    assert (source.demo, source.challenge) == (None, Path("/data"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[time]\nhorizon = 3", "time.horizon: no such setting"),
        ('[source]\ntimezone = "Mars/Base"', "is not a time zone"),
        ("[training]\nminutes = true", "training.minutes: it takes a number"),
        ("[source", "Cannot read the settings"),
        ("", "No data is set"),
        ('[source]\nchallenge = "nowhere"', "is not a challenge folder"),
        ('[schedule]\nrefresh = "nightly"', "is not a cron expression"),
        ('[stack]\nextra_blocks = ["typo"]', "no such model"),
    ],
)
def test_a_mistake_gets_one_message(text, message):
    Path("ubp.toml").write_text(text)
    assert message in ubp("run", expect=1).err


def test_a_default_is_stored_as_the_same_value_given_would_be():
    assert repr(Config().model_dump()) == repr(Config().changed().model_dump())


def test_every_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text("utf-8")
    schema = Config.model_json_schema()
    names = {name for section in [schema, *schema["$defs"].values()] for name in section["properties"]}
    assert not {
        name for name in names if f"`{name}`" not in page and f"{name}]" not in page and f"{name}.NAME]" not in page
    }


def test_building_only_the_warehouse_loads_no_network(log):
    code = "import sys, atexit, ubp_platform.cli.main as m; "
    code += "atexit.register(lambda: print('torch' in sys.modules)); m.main()"
    command = [sys.executable, "-c", code, "run", "--data", log, "--select", "aggregated_features"]
    assert subprocess.check_output(command, text=True).splitlines()[-1] == "False"


def test_importing_the_package_and_the_command_loads_nothing_heavy():
    code = (
        "import sys, ubp_platform.api, ubp_platform.cli.main; print({'torch', 'dagster', 'mlflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
