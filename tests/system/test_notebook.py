import os
import shutil
import sys
import tomllib
from pathlib import Path

import nbformat
import polars as pl
from nbclient import NotebookClient
from support import HANG_SECONDS, ROOT, TINY, as_orders

import ubp_platform


def test_the_worked_example_mails_two_offers_and_finds_nothing_in_a_placebo(log, published, monkeypatch):
    as_orders(log).write_csv("orders.csv")
    Path("workspace").mkdir()
    shutil.copy(published.workspace / "mlflow.db", "workspace")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for section, settings in tomllib.loads(TINY.read_text()).items():
        for key, value in settings.items():
            monkeypatch.setenv(f"UBP_{section}__{key}".upper(), str(value))
    monkeypatch.setenv("UBP_REFIT", "false")
    notebook = nbformat.read(ROOT / "docs/worked-example.ipynb", 4)
    for cell in notebook.cells:
        cell.source = cell.source.replace("DAYS = 90", "DAYS = 28")  # as it says to, for a short log
    NotebookClient(notebook, timeout=HANG_SECONDS).execute()
    mailing, [_, facts] = pl.read_csv("mailing.csv", infer_schema=False), ubp_platform.open().campaigns()
    assert len(mailing) == facts["mailed"] > 3 * facts["control"] > 30
    assert set(mailing["offer"]) == {"letter", "voucher"} and mailing["reason"].str.contains(r"\d").mean() > 0.5
    assert pl.read_csv("next_mailing.csv").is_empty()
