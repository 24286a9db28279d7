"""What the Dagster UI shows and does."""

import re
import runpy
import threading
from graphlib import TopologicalSorter

import dagster as dg
import polars as pl
import pytest
from servers import webhook
from support import HANG_SECONDS, LOG_END, PUBLISHED_AS_OF, ROOT, messages, same_vectors, shown

from ubp_platform.defs import killed_runs
from ubp_platform.defs.messages import QUIET, failure_message
from ubp_platform.defs.resources import UPSTREAM
from ubp_platform.schema import FINAL
from ubp_platform.workspace import Workspace


@pytest.fixture
def definitions(shop, monkeypatch):
    """Loads the module as Dagster does."""
    monkeypatch.setenv("UBP_CONFIG", str(shop.config))
    monkeypatch.setenv("UBP_WORKSPACE", str(shop.workspace))
    return lambda: runpy.run_module("ubp_platform.definitions")["defs"]


def materialize(defs, *names, settings=None, job="retrain", **options):
    config = QUIET | {"resources": {"settings": {"config": settings or {}}}}
    selection = list(map(dg.AssetKey, names)) or None
    return defs.resolve_job_def(job).execute_in_process(
        config, raise_on_error=False, asset_selection=selection, **options
    )


def test_the_graph_is_described_and_reads_left_to_right(definitions):
    nodes = {node.key.path[0]: node for node in definitions().resolve_asset_graph().asset_nodes}
    parents = {name: {key.path[0] for key in node.parent_keys} for name, node in nodes.items()}
    assert parents["catalogue"] == {"products", "price_buckets"} and parents["recommender"] == {"vocabulary"}
    assert {"stacked_embedding", "model", "churn_predictions", "report"} <= parents[FINAL]
    assert len({node.description for node in nodes.values()} - {None, ""}) == len(nodes)
    groups = TopologicalSorter()
    for name, node in nodes.items():
        groups.add(node.group_name, *{nodes[each].group_name for each in parents[name]} - {node.group_name})
    order = list(groups.static_order())  # which a circle would fail
    assert (order[0], order[-1]) == ("sources", "published") and "default" not in order


def test_a_change_of_sql_changes_the_code_version_of_just_what_runs_it(definitions, shop):
    def versions():
        return {node.key.path[0]: node.code_version for node in definitions().resolve_asset_graph().asset_nodes}

    before = versions()
    (shop.folder / "sql").mkdir()
    (shop.folder / "sql/items.sql").write_text((ROOT / "dbt_like_sql/intermediate/items.sql").read_text() + "-- ours")
    shop.configure('[sql]\nfolder = "sql"')
    changed = {name for name, version in versions().items() if version != before[name]}
    assert changed == {"items", "history", "vocabulary", "backtest_vocabulary"}


def test_every_asset_that_the_reference_names_is_there(definitions, shop):
    section = (ROOT / "docs/reference.md").read_text().partition("## Assets")[2].partition("\n## ")[0]
    rows = [line for line in section.splitlines() if line.startswith("|") and "Conversations" not in line]
    named = {name.replace("NAME", "pisa") for name in re.findall(r"`(\w+)`", " ".join(rows))} - {"deliver"}
    shop.config.write_text(shop.config.read_text().replace("[stack]", '[stack]\nextra_blocks = ["pisa"]'))
    shop.configure('[outputs.lake]\npath = "lake"')
    assert len(named) > 35 and set(map(dg.AssetKey, named)) <= definitions().resolve_asset_graph().get_all_asset_keys()


def test_a_job_that_is_launched_with_settings_publishes(definitions, shop):
    settings = {"seed": 7, "time": {"as_of": "2024-04-07"}, "features": {"max_examples": 5_000}}
    result = materialize(definitions(), job="refresh", settings=settings)
    assert result.success, failure_message(result.all_events)
    assert (shop.json("manifest")["settings"]["seed"], shop.json("manifest")["as_of"]) == (7, "2024-04-07")


def refresh_job():
    return runpy.run_module("ubp_platform.definitions")["defs"].resolve_job_def("refresh")


def test_a_stopped_refresh_says_why_and_resumes_from_its_failure(definitions, shop, log, monkeypatch):
    shop.export(log, LOG_END)
    monkeypatch.setenv("UBP_CHECKS__MAX_AGE_DAYS", "1")
    with dg.DagsterInstance.from_config(str(shop.workspace / "dagster")) as instance:
        with dg.execute_job(dg.reconstructable(refresh_job), instance, QUIET) as first:
            [failure] = first.get_step_failure_events()
        said = failure.event_specific_data.user_failure_data.description
        assert failure.step_key == "data_quality" and "The export is stale" in said and "Re-execute" in said

        monkeypatch.delenv("UBP_CHECKS__MAX_AGE_DAYS")
        options = dg.ReexecutionOptions.from_failure(first.run_id, instance)
        with dg.execute_job(dg.reconstructable(refresh_job), instance, reexecution_options=options) as second:
            done = {event.step_key for event in second.get_step_success_events()}
    assert second.success and "stacked_embedding" in done and "stg_events" not in done
    assert shop.json("manifest")["as_of"] == LOG_END


def test_terminating_the_child_run_stops_its_work(definitions, shop, published):
    with dg.DagsterInstance.from_config(str(shop.workspace / "dagster")) as instance:
        children, ended = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED], job_name=UPSTREAM), threading.Event()

        def terminate():
            while not (ended.wait(0.1) or any("stg_events:" in line for line in said)):
                pass
            for child in instance.get_runs(children):
                instance.run_coordinator.cancel_run(child.run_id)  # as the UI's button does

        with messages() as said:
            threading.Thread(target=terminate, daemon=True).start()
            result = materialize(definitions(), FINAL, settings={"seed": 7}, instance=instance)
            ended.set()
        [child, *_] = instance.get_runs(dg.RunsFilter(job_name=UPSTREAM))
    assert child.status == dg.DagsterRunStatus.CANCELED and not result.success
    assert not any(line.startswith("stack_model") for line in said) and same_vectors(
        shop.vectors(), published.vectors()
    )


def test_the_published_assets_page_has_rows_version_scores_checks_and_the_report(published):
    page = shown(published, FINAL)
    assert (page["dagster/row_count"], page["version"], page["as_of"]) == (350, "000001", PUBLISHED_AS_OF)
    assert page["outcome"] == "Published" and page["mean_auroc"] > 0.6 and "/report.html" in page["report_url"]
    assert page["verdict"].startswith("The vectors") and shown(published, "report")["verdict"] == page["verdict"]
    assert "evaluation: above_chance" in [record.data["check"] for record in page["checks_passed"].records]
    with dg.DagsterInstance.from_config(str(published.workspace / "dagster")) as instance:
        check = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(dg.AssetKey(FINAL), "complete"))
    assert check.evaluation.passed and shown(published, "report")["report_url"] == page["report_url"]


def test_the_first_refresh_trains_in_a_child_run_that_it_links_to(published):
    with dg.DagsterInstance.from_config(str(published.workspace / "dagster")) as instance:
        [link] = instance.fetch_observations(dg.AssetKey("model"), limit=5).records
        training = instance.get_latest_materialization_event(dg.AssetKey("stack_model"))
    assert link.asset_observation.metadata["work_is_done_by"].run_id == training.run_id
    version = training.asset_materialization.tags["dagster/data_version"]
    assert version == published.build().record("stack_model").version


def test_a_launchpad_setting_is_used_and_a_wrong_one_refused(definitions, shop):
    defs, needed = definitions(), ("stg_events", "daily_counts", "timeline")
    assert materialize(defs, *needed, settings={"time": {"as_of": "2024-04-01"}, "preset": "cpu"}).success
    assert shop.build().record("timeline").metadata["as_of"] == "2024-04-01"
    with pytest.raises(dg.DagsterInvalidConfigError, match="sede"):
        materialize(defs, *needed, settings={"sede": 7})
    assert "seed: Input should be" in failure_message(materialize(defs, *needed, settings={"seed": -1}).all_events)
    more_assets = materialize(defs, *needed, settings={"stack": {"extra_blocks": ["velf"]}})
    assert "change which assets there are" in failure_message(more_assets.all_events)


def test_a_misspelt_block_still_loads_and_fails_a_run_with_one_message(definitions, monkeypatch):
    monkeypatch.setenv("UBP_STACK__EXTRA_BLOCKS", '["pizza"]')
    said = failure_message(materialize(definitions(), FINAL).all_events)
    assert said.startswith("stack.extra_blocks names pizza") and "\n" not in said


def test_a_scheduled_run_waits_for_the_one_that_is_going(definitions, shop):
    held, defs = threading.Event(), definitions()

    def hold_until_waited_for():
        with Workspace(shop.workspace).locked():
            held.set()
            while not any("waits for it" in line for line in said):
                threading.Event().wait(0.05)

    with messages() as said:
        threading.Thread(target=hold_until_waited_for, daemon=True).start()
        assert held.wait(HANG_SECONDS)
        assert materialize(defs, "stg_clients", tags={"dagster/schedule_name": "nightly_refresh"}).success


def test_a_killed_run_does_not_hold_up_the_queue(definitions, shop, monkeypatch):
    sensor, workspace = definitions().resolve_sensor_def("killed_runs"), Workspace(shop.workspace)
    with dg.DagsterInstance.from_config(str(shop.workspace / "dagster")) as instance:
        assert instance.get_concurrency_config().run_queue_config.max_concurrent_runs == 1

        def add(status="STARTED", owner=None):
            tags = {killed_runs.WORKSPACE_TAG: owner} if owner else {}
            return instance.add_run(dg.DagsterRun("refresh", status=dg.DagsterRunStatus(status), tags=tags)).run_id

        def failed():
            sensor(dg.build_sensor_context(instance))
            return {run.run_id for run in instance.get_runs() if run.is_failure}

        alive, killed, killed_early = add(), add(owner=workspace.id), add("STARTING")
        add("NOT_STARTED"), add(owner="another workspace")
        with killed_runs.marked_as_alive(workspace, instance, alive):
            (workspace.running / killed).touch()
            assert failed() == {killed}
            monkeypatch.setattr(killed_runs, "MAX_SILENCE_SECONDS", -1)
            assert failed() == {killed, killed_early}
        assert not any(workspace.running.iterdir())


def alert_of(defs, instance):
    """Run the nightly job as its schedule does, and then the sensor."""
    result = materialize(defs, job="refresh", instance=instance, tags={"dagster/schedule_name": "nightly_refresh"})
    sensor = defs.resolve_sensor_def("failure_webhook")
    context = dg.build_run_status_sensor_context(
        sensor.name, result.get_run_failure_event(), instance, result.dagster_run
    )
    sensor(context.for_run_failure())
    return failure_message(result.all_events)


def test_a_failed_scheduled_run_is_posted_with_its_cause_and_no_data(definitions, shop, monkeypatch):
    monkeypatch.setenv("ALERT_TOKEN", "s3cret")
    shop.edit(lambda name, rows: rows.with_columns(timestamp=pl.lit("Zelda")) if name == "product_buy" else rows)
    with webhook(429, 503, 204) as (url, posts), dg.DagsterInstance.ephemeral() as instance:
        shop.configure(
            f'[schedule]\nrefresh = "30 1 * * *"\ntimezone = "Asia/Tokyo"\nfailure_webhook = "{url}"\n'
            'webhook_headers = { Authorization = "Bearer ${ALERT_TOKEN}" }'
        )
        nightly, weekly = (defs := definitions()).schedules
        assert (nightly.cron_schedule, nightly.execution_timezone) == ("30 1 * * *", "Asia/Tokyo")
        assert (nightly.job_name, weekly.job_name) == ("refresh", "retrain")
        assert nightly.default_status == weekly.default_status == dg.DefaultScheduleStatus.RUNNING
        assert "Zelda" in alert_of(defs, instance)
    assert [headers["Authorization"] for headers, _ in posts] == ["Bearer s3cret"] * 3
    assert "are malformed" in posts[-1][1]["text"] and "Zelda" not in str(posts)
    assert "s3cret" not in (shop.workspace / "last_schedule.json").read_text()


@pytest.mark.parametrize(
    ("right", "wrong", "was_loaded", "named"),
    [
        ("max_steps = 16", "max_stpes = 16", False, "max_stpes"),
        ("[stack]", "[stack", False, "line"),
        ("failure_webhook", "failure_webhok", True, "failure_webhok"),
        ("30 1 * * *", "30 1 * *", True, "not a cron expression"),
        ("[schedule]", "[shedule]", True, "shedule"),
    ],
)
def test_a_typo_in_the_settings_keeps_the_schedule_and_gives_an_alert(
    definitions, shop, right, wrong, was_loaded, named
):
    with webhook(204) as (url, posts), dg.DagsterInstance.ephemeral() as instance:
        shop.configure(f'[schedule]\nrefresh = "30 1 * * *"\nfailure_webhook = "{url}"')
        if was_loaded:
            definitions()
        shop.config.write_text(shop.config.read_text().replace(right, wrong))
        defs = definitions()
        assert defs.schedules[0].cron_schedule == "30 1 * * *"
        assert named in alert_of(defs, instance)
    assert named in posts[0][1]["text"]


def test_our_old_runs_leave_the_history_with_their_files(definitions, shop):
    with dg.DagsterInstance.from_config(str(shop.workspace / "dagster")) as instance:
        old = [run.run_id for run in instance.get_runs()]
        theirs = instance.add_run(dg.DagsterRun("theirs", status=dg.DagsterRunStatus.SUCCESS)).run_id
        defs = definitions()
        assert materialize(defs, "stg_clients", instance=instance).success
        assert len(instance.get_runs()) == len(old) + 2
        last = materialize(defs, "stg_clients", instance=instance, settings={"publish": {"keep_history_days": 0}})
        assert {run.run_id for run in instance.get_runs()} == {theirs, last.run_id}
    assert old and not [file for run_id in old for file in shop.workspace.rglob(f"{run_id}*")]
