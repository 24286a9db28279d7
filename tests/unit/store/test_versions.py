from ubp_platform.config import Config
from ubp_platform.files import write_json
from ubp_platform.schema import FORMAT_VERSION
from ubp_platform.store import versions
from ubp_platform.store.version_data import keep_data
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.workspace import Workspace


def test_a_rollback_never_returns_to_a_version_that_was_rolled_back(tmp_path):
    workspace = Workspace(tmp_path)

    def publish():
        current = versions.current_version(workspace)
        with versions.publishing(workspace, keep=3) as (version, draft):
            keep_data(version, Warehouse(Config(), {}, {}, tmp_path), {})
            facts = {
                "format_version": FORMAT_VERSION,
                "version": version.name,
                "previous_version": current and current.name,
            }
            write_json(draft / "manifest.json", facts)

    for _ in range(3):
        publish()
    assert versions.roll_back(workspace, None).name == "000002"
    publish()
    assert list(versions.all_versions(workspace)) == ["000001", "000002", "000004"]
    assert versions.roll_back(workspace, None).name == "000002"
    assert versions.roll_back(workspace, "4").name == "000004"
